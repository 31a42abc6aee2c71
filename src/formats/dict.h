/* Keeping two objects from storing their state under the same names of one dictionary. */
#ifndef BORAX_FORMATS_DICT_H
#define BORAX_FORMATS_DICT_H

#include <borax/io.h>

/* Who last claimed a name that the dictionary has. Zero if nobody has, as for what was read from a file. */
uint64_t bxi_dict_owner(const bx_dict *dict, const char *name);

/* Notes that `owner` will store under this name. It is an error if another has. Owners are not saved. */
bx_status bxi_dict_claim(bx_dict *dict, const char *name, uint64_t owner);

#endif
