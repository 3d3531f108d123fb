/*
 * module.c
 *		The simulation's SQL functions.  A run's memory goes with the row that
 *		it is called for.
 */
#include "compat.h"

#include "utils/builtins.h"

#include "simulation.h"

PG_MODULE_MAGIC;

#define SQL_FUNCTION(name) \
	extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS); \
	PG_FUNCTION_INFO_V1(name); \
	Datum name(PG_FUNCTION_ARGS)

static StringInfoData figures;

/* Takes the place of the server's, so that a failed Assert is an error that names its seed. */
void
ExceptionalCondition(const char *condition,
#if PG_VERSION_NUM < 160000
					 const char *type,
#endif
					 const char *file, int line)
{
	elog(ERROR, "Assert(%s) failed at %s:%d", condition, file, line);
}

void
expect(const char *what, double value, double least, double most)
{
	require(value >= least && value <= most, "%s: %g, not from %g to %g", what, value, least, most);
	appendStringInfo(&figures, "%s%s: %g", figures.len ? "; " : "", what, value);
}

static void
name_seed(void *seed)
{
	errcontext("seed " INT64_FORMAT ", at %.6f s", *(int64 *) seed,
			   (double) world.now / USECS_PER_SEC);
}

SQL_FUNCTION(mayhem)
{
	int64 seed = PG_GETARG_INT64(0);
	ErrorContextCallback context = {error_context_stack, name_seed, &seed};

	error_context_stack = &context;

	char *counts = run_mayhem(seed);

	error_context_stack = context.previous;
	PG_RETURN_TEXT_P(cstring_to_text(counts));
}

SQL_FUNCTION(scenario)
{
	initStringInfo(&figures);
	run_scenario(text_to_cstring(PG_GETARG_TEXT_PP(0)));
	PG_RETURN_TEXT_P(cstring_to_text(figures.data));
}

SQL_FUNCTION(scenarios)
{
	PG_RETURN_TEXT_P(cstring_to_text(scenario_names()));
}

SQL_FUNCTION(isolation)
{
	initStringInfo(&figures);
	run_isolation(text_to_cstring(PG_GETARG_TEXT_PP(0)), PG_GETARG_INT64(1));
	PG_RETURN_TEXT_P(cstring_to_text(figures.data));
}

SQL_FUNCTION(troubles)
{
	PG_RETURN_TEXT_P(cstring_to_text(trouble_names()));
}

SQL_FUNCTION(rangesets)
{
	check_rangesets(PG_GETARG_INT64(0));
	PG_RETURN_BOOL(true);
}
