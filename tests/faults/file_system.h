/* Making the file system fail, with no privileges. */
#ifndef BORAX_TESTS_FAULTS_FILE_SYSTEM_H
#define BORAX_TESTS_FAULTS_FILE_SYSTEM_H

#include "support/test.h"

#include <sys/types.h>

/* Writes fail past this size of any file, in child processes too. */
void limit_file_size(size_t bytes);

/* After so many more files have been synced, the rest find that there is no space. */
void fill_disk_after(int files);

/* Ends both. Call it before an assertion, whose message goes to a file. */
void lift_disk_faults(void);

/* Whether flock fails, as on a file system that lacks it. */
void refuse_locks(bool refuse);

/* Runs a function in a forked child, and waits for its verdict. */
pid_t in_a_child(bool (*succeeds)(void));
bool succeeded(pid_t child);

/* For such a child, since root may write anywhere. False on failure. */
bool become_an_ordinary_user(void);

#endif
