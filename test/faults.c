/*
 * faults.c
 *		Preloaded into a test's server.  Its paths are relative to the data directory.
 *
 * While ../disk_full exists, no table or index can grow.  A look-up of any host
 * name adds a byte to ../lookups and hangs, so none reaches a real resolver.  The
 * wall clock is off by as many days as the symbolic link ../clock says.  While
 * ../hold_fork exists, a new process renames it to ../fork_held, and waits until that
 * is gone.
 *
 * libfaketime cannot do the last: it fakes nothing in a process that is forked
 * from a signal handler during select(), as background workers are before 16.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function))) dlsym(RTLD_NEXT, #function))

static bool
has_no_room(int fd, off_t offset)
{
	char link[64];
	char path[1024] = "";
	struct stat status;

	if (access("../disk_full", F_OK) != 0 || fstat(fd, &status) != 0 || offset < status.st_size)
		return false;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	if (readlink(link, path, sizeof(path) - 1) < 0 || !strstr(path, "/data/base/"))
		return false;
	errno = ENOSPC;
	return true;
}

ssize_t
pwrite(int fd, const void *buffer, size_t size, off_t offset)
{
	return has_no_room(fd, offset) ? -1 : REAL(pwrite)(fd, buffer, size, offset);
}

ssize_t
pwritev(int fd, const struct iovec *buffers, int count, off_t offset)
{
	return has_no_room(fd, offset) ? -1 : REAL(pwritev)(fd, buffers, count, offset);
}

int
posix_fallocate(int fd, off_t offset, off_t size)
{
	return has_no_room(fd, offset) ? ENOSPC : REAL(posix_fallocate)(fd, offset, size);
}

pid_t
fork(void)
{
	pid_t pid = REAL(fork)();

	if (pid == 0 && rename("../hold_fork", "../fork_held") == 0)
		while (access("../fork_held", F_OK) == 0)
			usleep(1000);
	return pid;
}

int
gettimeofday(struct timeval *restrict wall, void *restrict zone)
{
	int saved_errno = errno;
	char days[16] = "";
	struct timespec real;

	clock_gettime(CLOCK_REALTIME, &real);
	*wall = (struct timeval){real.tv_sec, real.tv_nsec / 1000};
	if (readlink("../clock", days, sizeof(days) - 1) > 0)
		wall->tv_sec += strtol(days, NULL, 10) * 86400;
	errno = saved_errno;
	return 0;
}

int
getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
			struct addrinfo **result)
{
	struct addrinfo numeric = hints ? *hints : (struct addrinfo){0};

	numeric.ai_flags |= AI_NUMERICHOST;
	if (REAL(getaddrinfo)(name, service, &numeric, result) == 0)
		return 0;

	/* PostgreSQL 14 looks up localhost for its statistics collector. */
	if (!name || (hints && hints->ai_flags & AI_NUMERICHOST) || strcmp(name, "localhost") == 0)
		return REAL(getaddrinfo)(name, service, hints, result);

	int fd = open("../lookups", O_WRONLY | O_CREAT | O_APPEND, 0644);

	if (write(fd, ".", 1) != 1 || close(fd) != 0)
		return EAI_SYSTEM;
	for (;;)
		pause();
}
