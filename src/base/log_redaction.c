/*
 * log_redaction.c
 *		Logs a masked copy of each report that would show one of our secrets.
 *
 * The server logs an error together with its statement, and a statement that subscribes has
 * passwords and keys in it.  Most such errors are not raised by us: a misspelt option, a missing
 * grant or a lock timeout.  No report is ever dropped, and the client gets it unchanged.
 *
 * A signing secret is known by its form, and is masked in every report.  URLs, headers and keys are
 * known only by the statement that they are in.  In what log_statement and its kin record, those
 * are left alone: otherwise a comment could hide any statement's values from an audit.
 */
#include "compat.h"

#include "access/xact.h"
#include "tcop/tcopprot.h"

#include "base/log_redaction.h"
#include "base/masking.h"

static emit_log_hook_type previous_hook;

/* When the last statement that passed us secrets began, which identifies that statement. */
static TimestampTz statement_with_secrets;

void
log_redaction_note_secrets(void)
{
	statement_with_secrets = GetCurrentStatementStartTimestamp();
}

static bool
is_about_secrets(const ErrorData *report)
{
	/* log_statement and log_min_duration_statement report like this.  See the top of the file. */
	if (report->elevel == LOG && report->hide_stmt)
		return false;
	return (debug_query_string && statement_with_secrets == GetCurrentStatementStartTimestamp()) ||
		   sql_takes_secrets(debug_query_string) || sql_takes_secrets(report->internalquery) ||
		   sql_takes_secrets(report->context);
}

/* Our own errors have 22023, and never quote a secret. */
static bool
may_quote_input(const ErrorData *report)
{
	return report->sqlerrcode == ERRCODE_SYNTAX_ERROR ||
		   (ERRCODE_TO_CATEGORY(report->sqlerrcode) == ERRCODE_DATA_EXCEPTION &&
			report->sqlerrcode != ERRCODE_INVALID_PARAMETER_VALUE);
}

/* A reload logs each new value. */
static bool
shows_proxy_password(const ErrorData *report)
{
	return report->message_id && report->message &&
		   strcmp(report->message_id, "parameter \"%s\" changed to \"%s\"") == 0 &&
		   strstr(report->message, "outbox.proxy") && strchr(report->message, '@');
}

/* Masks in place, so the caller must have copied the statement and all texts of the report. */
static void
mask_report(ErrorData *report, char *statement, bool is_ours)
{
	if (shows_proxy_password(report))
		mask_url_credentials(report->message);

	/* A deadlock's report lists the statements of all who were in it, cut off at any point. */
	if (sql_takes_secrets(report->detail_log))
		report->detail_log = NULL;
	if (!is_ours)
		return;

	mask_sql_literals(statement);
	mask_sql_literals(report->internalquery);
	mask_context(report->context);
	if (may_quote_input(report))
	{
		mask_quotations(report->message, statement);
		mask_quotations(report->detail, statement);
	}
}

/*
 * An emit_log_hook may not change the report.  So this logs a masked copy in its place, and
 * then restores the original for the client.
 */
static void
log_masked(ErrorData *report, char **texts[], int ntexts, bool is_ours)
{
	const ErrorData original = *report;
	const char *original_statement = debug_query_string;
	emit_log_hook_type first_hook = emit_log_hook;

	/* Running out of memory here must not raise another error.  The text is then left out. */
	for (int i = 0; i < ntexts; i++)
	{
		char *copy = *texts[i] ? palloc_extended(strlen(*texts[i]) + 1, MCXT_ALLOC_NO_OOM) : NULL;

		*texts[i] = copy ? memcpy(copy, *texts[i], strlen(*texts[i]) + 1) : NULL;
		mask_signing_secrets(copy);
	}

	char *detail_log = report->detail_log;

	mask_report(report, unconstify(char *, debug_query_string), is_ours);
	report->output_to_client = false;
	emit_log_hook = previous_hook;
	EmitErrorReport();
	emit_log_hook = first_hook;

	report->detail_log = detail_log;
	for (int i = 0; i < ntexts; i++)
		if (*texts[i])
			pfree(*texts[i]);
	debug_query_string = original_statement;
	*report = original;
	report->output_to_server = false;
}

static void
before_logging(ErrorData *report)
{
	char **texts[] = {
		&report->message,		&report->detail,  &report->detail_log,			&report->hint,
		&report->internalquery, &report->context, (char **) &debug_query_string};
	bool is_ours = is_about_secrets(report);
	bool needs_masking =
		is_ours || shows_proxy_password(report) || sql_takes_secrets(report->detail_log);

	for (size_t i = 0; i < lengthof(texts); i++)
		needs_masking |= has_signing_secret(*texts[i]);

	if (needs_masking)
		log_masked(report, texts, lengthof(texts), is_ours);
	else if (previous_hook)
		previous_hook(report);
}

void
log_redaction_install(void)
{
	previous_hook = emit_log_hook;
	emit_log_hook = before_logging;
}
