/* borax devices */
#include "cli.h"

#include <string.h>

static void print_device(bx_device device, const bx_device_info *info, bool json) {
    if (!json) {
        printf("%-7s %s: %d %s, %.1f GiB%s\n        %s\n", bx_device_name(device), info->model,
               info->processors, device.kind == BX_DEVICE_CPU ? "cores" : "multiprocessors",
               (double)info->memory_bytes / (1 << 30), info->fast_bf16 ? ", bf16 in hardware" : "",
               info->libraries);
        return;
    }
    print_json(json_pack("{ss sb so si sI sb so}", "device", bx_device_name(device), "usable", true, "model",
                         text_value(info->model), "processors", info->processors, "memory_bytes",
                         (json_int_t)info->memory_bytes, "fast_bf16", info->fast_bf16, "libraries",
                         text_value(info->libraries)));
}

static void print_unusable(const char *name, const char *reason, bool json) {
    if (!json) {
        printf("%-7s unusable: %s\n", name, reason);
        return;
    }
    print_json(json_pack("{ss sb so}", "device", name, "usable", false, "reason", text_value(reason)));
}

static void describe(bx_device device, const char *name, bool json) {
    bx_device_info info = {sizeof info};
    if (bx_device_check(device) == BX_OK && bx_device_describe(device, &info) == BX_OK) {
        print_device(device, &info, json);
        return;
    }
    print_unusable(name, bx_last_error(), json);
    bx_clear_error();
}

static int list_devices(const command *self, int argc, char **argv) {
    arguments given = parse_arguments(self, NULL, argc, argv);
    if (given.device_name && strcmp(given.device_name, "auto") != 0) {
        bx_device device;
        if (choose_device(&given, &device) != BX_OK) return fail_with_last_error();
        describe(device, bx_device_name(device), given.json);
        return STATUS_DONE;
    }
    if (!given.json) printf("Borax %s\n", bx_version());
    describe(BX_CPU, "cpu", given.json);
    int count = bx_device_count(BX_DEVICE_CUDA);
    if (count == 0) describe(BX_CUDA(0), "cuda", given.json);
    for (int i = 0; i < count; i++) describe(BX_CUDA(i), bx_device_name(BX_CUDA(i)), given.json);
    return STATUS_DONE;
}

const command devices_command = {
    .name = "devices",
    .summary = "list the devices and their libraries",
    .usage = "[OPTION...]",
    .description =
        "Lists the CPU and each GPU with the libraries that serve them, or says why CUDA is unusable.",
    .run = list_devices,
};
