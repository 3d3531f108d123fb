/*
 * network.c
 *		Preloaded into a test's server, in place of DNS and of the system's authorities.
 *		Its paths are relative to the data directory.
 *
 * The symbolic link ../dns.NAME lists a name's addresses, with spaces between them.  While it
 * says "hang", a look-up adds a byte to ../hanging and waits, for a minute at most.  Any other name
 * does not exist, so none reaches a real resolver.  ../authorities.pem is read in place of the
 * system's bundle.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function))) dlsym(RTLD_NEXT, #function))
#define LONGEST_RECORD 256

static void
read_record(const char *name, char record[LONGEST_RECORD])
{
	char path[512];

	snprintf(path, sizeof(path), "../dns.%s", name);

	ssize_t length = readlink(path, record, LONGEST_RECORD - 1);

	record[length > 0 ? length : 0] = '\0';
}

static bool
note_hanging(void)
{
	int fd = open("../hanging", O_WRONLY | O_CREAT | O_APPEND, 0644);

	return write(fd, ".", 1) == 1 && close(fd) == 0;
}

int
getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
			struct addrinfo **result)
{
	struct addrinfo numeric = hints ? *hints : (struct addrinfo){0};
	struct addrinfo **last = result;
	char record[LONGEST_RECORD];
	char *rest;

	numeric.ai_flags |= AI_NUMERICHOST;
	if (REAL(getaddrinfo)(name, service, &numeric, result) == 0)
		return 0;
	if (!name || (hints && hints->ai_flags & AI_NUMERICHOST))
		return EAI_NONAME;

	/* PostgreSQL 14 looks up localhost for its statistics collector. */
	if (strcmp(name, "localhost") == 0)
		return REAL(getaddrinfo)("127.0.0.1", service, &numeric, result);

	read_record(name, record);
	if (strcmp(record, "hang") == 0 && !note_hanging())
		return EAI_SYSTEM;
	for (int i = 0; i < 300 && strcmp(record, "hang") == 0; i++)
	{
		usleep(200000);
		read_record(name, record);
	}

	*result = NULL;
	for (char *word = strtok_r(record, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
		if (REAL(getaddrinfo)(word, service, &numeric, last) == 0)
			while (*last)
				last = &(*last)->ai_next;
	return *result ? 0 : EAI_NONAME;
}

static const char *
redirect(const char *path)
{
	static const char ours[] = "../authorities.pem";
	bool is_bundle = strstr(path, "/ca-certificates.crt") || strstr(path, "/ca-bundle.") ||
					 strstr(path, "/cacert.pem") || strstr(path, "/cert.pem");

	return is_bundle && access(ours, F_OK) == 0 ? ours : path;
}

FILE *
fopen(const char *restrict path, const char *restrict mode)
{
	return REAL(fopen)(redirect(path), mode);
}

FILE *
fopen64(const char *restrict path, const char *restrict mode)
{
	return REAL(fopen64)(redirect(path), mode);
}
