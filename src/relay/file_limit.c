/*
 * file_limit.c
 *		The usual soft limit of 1,024 open files is for programs that use select().  And
 *		PostgreSQL's file cache assumes that nearly every descriptor is its own.
 */
#include "compat.h"

#include <sys/resource.h>

#include "storage/fd.h"

#include "relay/file_limit.h"

#define MOST_REQUESTS 4096
#define FILES_FOR_POSTGRES 96
#define SPARE_FILES 32

/* A name look-up uses a pair of sockets, and a connection may try two addresses at once. */
#define FILES_PER_REQUEST 3

int
file_limit_raise(void)
{
	rlim_t wanted = MOST_REQUESTS * FILES_PER_REQUEST + FILES_FOR_POSTGRES + SPARE_FILES;
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
		elog(ERROR, "could not get the limit of open files: %m");

	struct rlimit raised = {Max(limit.rlim_cur, Min(limit.rlim_max, wanted)), limit.rlim_max};
	rlim_t files = setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;

	max_safe_fds = Min(max_safe_fds, FILES_FOR_POSTGRES);
	return (int) Max(((int64) Min(files, wanted) - max_safe_fds - SPARE_FILES) / FILES_PER_REQUEST,
					 1);
}
