#include "kinds.h"

#include <string.h>

bool skip_word(const char **text, const char *word) {
    bool is_there = !strncmp(*text, word, strlen(word));
    if (is_there) *text += strlen(word);
    return is_there;
}

int64_t sized(const subject *self, int64_t full, int64_t small) {
    return self->options->small && small < full ? small : full;
}

bx_tensor *random_floats(subject *self, bx_shape shape, bx_layout layout) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *x = bx_normal(self->generator, shape, 0, 1, BX_OPTS(tensor, .dtype = self->what->dtype));
    return bx_scope_return(scope, bx_to_layout(self->is_reference ? bx_cast(x, BX_F32) : x, layout));
}

void add_input(subject *self, bx_tensor *x) {
    self->inputs[self->input_count++] = x;
}

void add_floats(subject *self, bx_shape shape, bx_layout layout) {
    add_input(self, random_floats(self, shape, layout));
}

void add_integers(subject *self, bx_shape shape, int64_t count) {
    add_input(self, bx_random_integers(self->generator, shape, 0, count, NULL));
}

bx_module *layer_list(bx_modules layers) {
    bx_module *list = bx_module_new("List", NULL);
    for (size_t i = 0; i < layers.count; i++) bx_module_add(list, NULL, layers.items[i]);
    return list;
}

void adopt_model(subject *self, bx_module *model) {
    self->model = model;
    bx_module_to_device(model, self->device);
    bx_module_init(model, 0);
    replace_zero_parameters(self);
}

void replace_zero_parameters(subject *self) {
    bx_list parameters = bx_module_parameters(self->model);
    for (size_t i = 0; i < parameters.count; i++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *parameter = parameters.items[i];
        if (!bx_item(bx_any(parameter, NULL)))
            bx_assign(parameter,
                      bx_normal(self->generator, bx_shape_of(parameter), 0, 0.05, BX_LIKE(parameter)));
        bx_free(bx_scope_return(scope, parameter));
    }
}

bx_tensor *apply_layer(const subject *self, size_t position, bx_tensor *x) {
    return bx_forward(bx_module_child_at(self->model, position), x);
}

bx_tensor *classification_loss(const subject *self, bx_list inputs) {
    return bx_cross_entropy(bx_forward(self->model, inputs.items[0]), inputs.items[1], NULL);
}
