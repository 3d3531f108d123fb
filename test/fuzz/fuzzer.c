/*
 * fuzzer.c
 *		Mutates inputs, runs a target on each, and keeps those that take a new way through the code.
 */
#include "compat.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "port/pg_bitutils.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "fuzz.h"

PG_MODULE_MAGIC;

/* Enough to pass the parsers' limits of 64 kB. */
#define LONGEST_INPUT 70000
#define EDGES 8192

typedef void (*Target)(Bytes input);

static const struct
{
	const char *name;
	Target target;
} targets[] = {
	{"topic", fuzz_topic},		 {"url", fuzz_url},
	{"pem", fuzz_pem},			 {"masking", fuzz_masking},
	{"json", fuzz_json},		 {"headers", fuzz_headers},
	{"template", fuzz_template}, {"placeholder", fuzz_placeholder},
	{"token", fuzz_token},
};

/* The input at hand is a mapped file, so that the test can read it even after a crash. */
static struct
{
	int32 length;
	char data[LONGEST_INPUT];
} * current;

static uint64 random_state;

/* An edge is a step from one block of code to another. */
static uint8 edge_counts[EDGES]; /* for the input at hand */
static uint8 edges_seen[EDGES];	 /* a bit for each power of two that a count has had */
static uint32 previous_block;

const char *volatile allowed_states;

/*
 * AddressSanitizer knows only malloc, and palloc cuts many chunks from one block.  But a chunk that
 * is large for its context gets a block of its own.  So the targets' context pads each chunk to
 * such a size, and poisons the padding and the header.  This covers the server's calls of palloc
 * too.  A server with --enable-cassert writes to the padding, and has checks of its own.
 */
#if defined(__SANITIZE_ADDRESS__) && !defined(MEMORY_CONTEXT_CHECKING)
#include <sanitizer/asan_interface.h>

static const MemoryContextMethods *plain_methods;

static void *
#if PG_VERSION_NUM >= 170000
allocate_alone(MemoryContext context, Size size, int flags)
{
	char *chunk = plain_methods->alloc(context, MAXALIGN(size) + 256, flags);
#else
allocate_alone(MemoryContext context, Size size)
{
	char *chunk = plain_methods->alloc(context, MAXALIGN(size) + 256);
#endif

	ASAN_POISON_MEMORY_REGION(chunk - 8, 8);
	ASAN_POISON_MEMORY_REGION(chunk + size, MAXALIGN(size) + 256 - size);
	return chunk;
}

static MemoryContext
create_context(void)
{
	static MemoryContextMethods methods;
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "fuzz", 0, 1024, 1024);

	plain_methods = context->methods;
	methods = *plain_methods;
	methods.alloc = allocate_alone;
	context->methods = &methods;
	return context;
}
#else
#define create_context() AllocSetContextCreate(CurrentMemoryContext, "fuzz", ALLOCSET_DEFAULT_SIZES)
#endif

/* The compiler has each block of the parsers call this.  Offsets are the same in every run. */
extern void __sanitizer_cov_trace_pc(void);
void
__sanitizer_cov_trace_pc(void)
{
	uint32 block = murmurhash32((uintptr_t) __builtin_return_address(0) - (uintptr_t) fuzz_topic);
	uint8 *count = &edge_counts[(block ^ previous_block) % EDGES];

	*count += *count < PG_UINT8_MAX;
	previous_block = block >> 1;
}

/* Whether the last input took a new edge, or a known one much more or less often than before. */
static bool
collect_edges(void)
{
	bool is_new = false;

	for (int i = 0; i < EDGES; i++)
		if (edge_counts[i] > 0)
		{
			uint8 bit = 1 << pg_leftmost_one_pos32(edge_counts[i]);

			is_new |= !(edges_seen[i] & bit);
			edges_seen[i] |= bit;
			edge_counts[i] = 0;
		}
	previous_block = 0;
	return is_new;
}

static int
below(int limit)
{
	random_state = random_state * UINT64CONST(6364136223846793005) + 1;
	return (int) ((random_state >> 33) % limit);
}

/* The shorter of two, since long inputs are slow. */
static Bytes
pick(List *list)
{
	Bytes *a = list_nth(list, below(list_length(list)));
	Bytes *b = list_nth(list, below(list_length(list)));

	return a->length <= b->length ? *a : *b;
}

static Bytes
part_of(Bytes whole)
{
	int start = below(whole.length + 1);
	int longest = 2 << below(7);

	return (Bytes){whole.data + start, below(Min(longest, whole.length - start) + 1)};
}

/* Replaces a part of the input at hand with so many copies of other bytes, if they fit. */
static void
replace(Bytes old, Bytes new, int copies)
{
	int growth = new.length *copies - old.length;
	char *rest = old.data + old.length;

	if (current->length + growth > LONGEST_INPUT)
		return;
	memmove(rest + growth, rest, current->data + current->length - rest);
	for (int i = 0; i < copies; i++)
		memmove(old.data + i * new.length, new.data, new.length);
	current->length += growth;
}

static void
mutate(List *corpus, List *words)
{
	Bytes part = part_of((Bytes){current->data, current->length});
	Bytes before = {part.data, 0};
	Bytes word = *(Bytes *) list_nth(words, below(list_length(words)));
	char byte = (char) below(below(4) ? 128 : 256);
	int many = 1 + below(below(16) ? 4 : 1 << below(15));

	switch (below(8))
	{
		case 0:
			replace(part, word, 0);
			break;
		case 1:
			replace(part, word, 1);
			break;
		case 2:
			replace(before, word, 1);
			break;
		case 3:
			replace(before, word, many);
			break;
		case 4:
			replace(part, part, 1 + many);
			break;
		case 5:
			replace(before, part_of(pick(corpus)), 1);
			break;
		case 6:
			replace((Bytes){part.data, Min(part.length, 1)}, (Bytes){&byte, 1}, 1);
			break;
		default:
			if (below(4) == 0)
				current->length = (int) (part.data - current->data);
			else
				replace(before, (Bytes){&byte, 1}, 1);
	}
}

static void
check_refusal(const ErrorData *error)
{
	char *text = psprintf("%s %s %s", error->message, error->detail ? error->detail : "",
						  error->hint ? error->hint : "");

	require(error->hint != NULL);
	require(is_valid_text(text) && !strstr(text, SECRET));
}

/* Returns whether the target got to its end. */
static bool
run(Target target, MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	volatile bool is_accepted = false;

	allowed_states = NULL;
	PG_TRY();
	{
		target((Bytes){current->data, current->length});
		is_accepted = true;
	}
	PG_CATCH();
	{
		/* Deep input can exceed max_stack_depth in any call of the server's. */
		if (geterrcode() == ERRCODE_STATEMENT_TOO_COMPLEX)
			allowed_states = "";
		if (!allowed_states || geterrcode() == ERRCODE_QUERY_CANCELED ||
			(*allowed_states && !strstr(allowed_states, unpack_sql_state(geterrcode()))))
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		if (*allowed_states)
			check_refusal(CopyErrorData());
	}
	PG_END_TRY();
	FlushErrorState();

	/* A session's own TLS connection would take this for its error. */
	require(ERR_peek_error() == 0);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(context);
	return is_accepted;
}

static List *
keep(List *list, const char *data, int length)
{
	Bytes *copy = palloc(sizeof(Bytes));

	*copy = (Bytes){exact_copy(data, length), length};
	return lappend(list, copy);
}

static List *
read_array(ArrayType *array)
{
	ArrayIterator iterator = array_create_iterator(array, 0, NULL);
	List *list = NIL;
	Datum item;
	bool is_null;

	while (array_iterate(iterator, &item, &is_null))
		list = keep(list, VARDATA_ANY(DatumGetByteaPP(item)),
					VARSIZE_ANY_EXHDR(DatumGetByteaPP(item)));
	return list;
}

static Target
find_target(const char *name)
{
	for (size_t i = 0; i < lengthof(targets); i++)
		if (strcmp(targets[i].name, name) == 0)
			return targets[i].target;
	elog(ERROR, "there is no target \"%s\"", name);
}

static void
map_current_input(void)
{
	int file = open("fuzz_input", O_RDWR | O_CREAT, 0600);

	require(file >= 0 && ftruncate(file, sizeof(*current)) == 0);
	current = mmap(NULL, sizeof(*current), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	close(file);
	require(current != MAP_FAILED);
}

/*
 * fuzz(target, examples, words, seed, inputs, seconds) runs the examples, and then mutations until
 * it has used up both the inputs and the seconds.  It returns its counts.
 */
PG_FUNCTION_INFO_V1(fuzz);
Datum
fuzz(PG_FUNCTION_ARGS)
{
	Target target = find_target(text_to_cstring(PG_GETARG_TEXT_PP(0)));
	List *corpus = read_array(PG_GETARG_ARRAYTYPE_P(1));
	List *words = read_array(PG_GETARG_ARRAYTYPE_P(2));
	TimestampTz end = GetCurrentTimestamp() + (int64) (PG_GETARG_FLOAT8(5) * USECS_PER_SEC);
	MemoryContext context = create_context();
	int examples = list_length(corpus);
	long tried = 0;
	long accepted = 0;

	if (!current)
		map_current_input();
	random_state = PG_GETARG_INT64(3);
	memset(edges_seen, 0, sizeof(edges_seen));
	for (; tried < PG_GETARG_INT32(4) || GetCurrentTimestamp() < end; tried++)
	{
		Bytes parent = tried < examples ? *(Bytes *) list_nth(corpus, tried) : pick(corpus);

		CHECK_FOR_INTERRUPTS();
		memcpy(current->data, parent.data, current->length = parent.length);
		for (int n = tried < examples ? 0 : 1 << below(3); n > 0; n--)
			mutate(corpus, words);
		accepted += run(target, context);
		if (collect_edges())
			corpus = keep(corpus, current->data, current->length);
	}
	PG_RETURN_TEXT_P(cstring_to_text(
		psprintf("%ld inputs, %ld accepted, %d kept", tried, accepted, list_length(corpus))));
}
