/*
 * Methods: the ways of running a product. Each is a row of the table in methods.c. For a product that it
 * fits, it offers candidates, such as one for each of a library's plans, and the tuner picks one.
 */
#ifndef BORAX_CUDA_PRODUCT_METHOD_H
#define BORAX_CUDA_PRODUCT_METHOD_H

#include "backend/cuda/jit/launcher.h"
#include "core/product.h"

enum {
    BXI_CUDA_NAME_BYTES = 128
};

/* Methods of one fit compete. Those of a worse fit serve only if none of a better one does. */
typedef enum bxi_cuda_fit {
    BXI_FIT_NONE = 0,
    BXI_FIT_LAST_RESORT,
    BXI_FIT_GOOD,
    BXI_FIT_BEST, /* so clearly that timing the others would be wasted */
} bxi_cuda_fit;

typedef struct bxi_cuda_method bxi_cuda_method;

typedef struct bxi_cuda_candidate {
    const bxi_cuda_method *method;  /* set as it is offered */
    char name[BXI_CUDA_NAME_BYTES]; /* among the method's; it means the same kernel in every process */
    int cut;                        /* it stores this register of the epilogue as its result */
    bool leaves_bias;               /* to the loop that finishes the epilogue; its cut is then nothing */
    bool takes_prologue;            /* the left factor's; otherwise a loop runs it first */
    bool is_trusted;                /* its answers need no check, as those of Borax's own kernels do not */
    int variant;                    /* these two are for the method's own use */
    void *plan;                     /* counted, or NULL */
} bxi_cuda_candidate;

/* Where a method sends its candidates, the likeliest to be fastest first. */
typedef struct bxi_cuda_offers {
    bx_status (*take)(struct bxi_cuda_offers *self, const bxi_cuda_candidate *candidate);
    const bxi_cuda_method *method; /* that is offering */
    const char *only;              /* the one name that is wanted, or NULL */
    bool will_be_timed;            /* so a method with very many should offer only its likeliest */
    bool is_done;                  /* no more are wanted */
} bxi_cuda_offers;

struct bxi_cuda_method {
    const char *name;
    bool takes_bytes; /* only then is it asked about a product of 8-bit factors */
    bool takes_joins; /* others are not asked about a product that has any */
    /* It reads no storage and is cheap. It may raise `*cut` to the last one that any candidate would take. */
    bxi_cuda_fit (*fit)(const bxi_gpu *gpu, const bxi_product *product, int *cut);
    /* Optional: whether a candidate would take the left factor's prologue. It is asked only if the method
     * fits. */
    bool (*takes_prologue)(const bxi_product *product);
    /*
     * May offer nothing, as a library does that is missing, or has no stream to plan on. NULL stands for one
     * trusted candidate with the cut from `fit`, and if that is a long way in, for one more without it.
     */
    bx_status (*offer)(bxi_launcher *launcher, const bxi_product *product, bxi_cuda_offers *offers);
    /* Writes the result, which has memory unless this is a dry run. Any prologue that it leaves has run. */
    bx_status (*run)(bxi_launcher *launcher, const bxi_product *product, const bxi_cuda_candidate *candidate);
};

/* Ends with NULL. Within a fit, untimed work prefers the earlier rows. */
extern const bxi_cuda_method *const bxi_cuda_methods[];

/* Whether a candidate of this name is worth making. */
bool bxi_cuda_wants(const bxi_cuda_offers *offers, const char *name);

/* Passes on the candidate if it is wanted. Its plan remains the caller's to release. */
bx_status bxi_cuda_offer(bxi_cuda_offers *offers, bxi_cuda_candidate *candidate);

/* Has each of the `methods` with that fit make its offers, until no more are wanted. */
bx_status bxi_cuda_ask_methods(bxi_launcher *launcher, const bxi_cuda_method *const *methods,
                               const bxi_product *product, bxi_cuda_fit fit, bxi_cuda_offers *offers);

/* The best fit that any of the `methods` has. `cut` gets the last that one of those takes. */
bxi_cuda_fit bxi_cuda_best_fit(const bxi_gpu *gpu, const bxi_cuda_method *const *methods,
                               const bxi_product *product, int *cut);

/* Computes a factor that has a prologue and memory, as a loop. */
bx_status bxi_cuda_run_prologue(bxi_launcher *launcher, const bxi_product *product, bxi_role role);

/* Runs the candidate, and as loops whatever it leaves. */
bx_status bxi_cuda_run_candidate(bxi_launcher *launcher, const bxi_product *product,
                                 const bxi_cuda_candidate *candidate);

/* Only that loop, if there is need of one. A zeroed candidate has left the whole epilogue. */
bx_status bxi_cuda_finish_candidate(bxi_launcher *launcher, const bxi_product *product,
                                    const bxi_cuda_candidate *candidate);

/* An array of the epilogue with the axes of the result, which a rewrite may have changed. False if none has.
 */
bool bxi_cuda_view_as_result(const bxi_product *product, const bxi_array *side, bxi_array *view);

#endif
