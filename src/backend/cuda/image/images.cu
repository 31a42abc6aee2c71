// What the kernels over images share. A thread makes one cell of the output, for WIDTH neighbouring channels.

constexpr int BATCH = 0, CHANNEL = 1, DEPTH = 2, HEIGHT = 3, ACROSS = 4;

#define EACH_SPATIAL(axis) _Pragma("unroll") for (int axis = DEPTH; axis <= ACROSS; axis++)

template <int SPATIAL> constexpr bool is_used(int axis) {
    return axis < DEPTH || axis > ACROSS - SPATIAL;
}

template <class Offset, int SPATIAL> struct Cell {
    Offset at[BXI_CUDA_IMAGE_RANK] = {};

    // Finds the cell with that number, where numbers follow memory in one layout or the other.
    template <bool CHANNELS_LAST>
    void locate(const bxi_cuda_cells &cells, Unsigned<Offset> number, int width) {
        if (CHANNELS_LAST) at[CHANNEL] = (Offset)peel(number, cells.axes[CHANNEL]) * width;
        EACH(i, SPATIAL) at[ACROSS - i] = (Offset)peel(number, cells.axes[ACROSS - i]);
        if (!CHANNELS_LAST) at[CHANNEL] = (Offset)peel(number, cells.axes[CHANNEL]) * width;
        at[BATCH] = (Offset)number;
    }

    Offset offset_in(const bxi_cuda_images &images) const {
        Offset offset = 0;
        EACH(axis, BXI_CUDA_IMAGE_RANK) {
            if (is_used<SPATIAL>(axis)) offset += at[axis] * (Offset)images.strides[axis];
        }
        return offset;
    }

    template <class T> T *in(const bxi_cuda_images &images) const {
        return (T *)images.data + offset_in(images);
    }

    bool is_within(const bxi_cuda_images &images) const {
        bool within = true;
        EACH(i, SPATIAL)
        within &= (Unsigned<Offset>)at[ACROSS - i] < (Unsigned<Offset>)images.sizes[ACROSS - i];
        return within;
    }

    Cell moved_to(Offset depth, Offset height, Offset across) const {
        return {{at[BATCH], at[CHANNEL], depth, height, across}};
    }

    template <class T, int WIDTH, int ACCESS> Pack<T, WIDTH> read(const bxi_cuda_images &images) const {
        return load<WIDTH, ACCESS>(in<T>(images), (Offset)images.strides[CHANNEL]);
    }

    template <int ACCESS, class T, int WIDTH>
    void write(const bxi_cuda_images &images, Pack<T, WIDTH> values) const {
        store<ACCESS>(in<T>(images), (Offset)images.strides[CHANNEL], values);
    }
};

// The template parameters that pooling and resizing start with; see bxi_cuda_images_begin.
#define LAYOUT_PARAMETERS TYPE(Offset), NUMBER(SPATIAL), NUMBER(CHANNELS_LAST), NUMBER(WIDTH), NUMBER(ACCESS)

// Declares `cell`, this thread's share of the output, or ends a thread that has none.
#define FIND_CELL(cell)                                                                                      \
    await_predecessor();                                                                                     \
    if (thread_number<Offset>() >= (Unsigned<Offset>)args.cells.count) return;                               \
    Cell<Offset, SPATIAL> cell;                                                                              \
    cell.template locate<CHANNELS_LAST>(args.cells, thread_number<Offset>(), WIDTH)
