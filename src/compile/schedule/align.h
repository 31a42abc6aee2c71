/* Putting two loops over the same points, so that their programs can be joined. */
#ifndef BORAX_COMPILE_SCHEDULE_ALIGN_H
#define BORAX_COMPILE_SCHEDULE_ALIGN_H

#include "compile/schedule/loop_edit.h"

/*
 * `first` and `second` each have an array, given by its place in bxi_draft_array's order, on the same buffer.
 * The first's must be dense. Both drafts get the second's points, with axes split if need be, in such a way
 * that those two arrays become the same view. False, leaving the drafts spoilt, if there is no such way.
 *
 * With `one_to_one`, each of the first's points must appear exactly once, and both loops get the same rows.
 * Without it, the first's points may be repeated or left out, and its reductions lose their meaning.
 */
bool bxi_align(bxi_draft *first, int first_array, bxi_draft *second, int second_array, bool one_to_one);

#endif
