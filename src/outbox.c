/*
 * outbox.c
 *		The library's entry point.  docs/architecture.md has a map of the rest.
 */
#include "compat.h"

#include "miscadmin.h"

#include "base/log_redaction.h"
#include "base/settings.h"
#include "base/shared.h"
#include "emit/unread_emits.h"
#include "worker/commands.h"
#include "worker/launcher.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	settings_define();
	log_redaction_install();
	unread_emits_install();
	if (!process_shared_preload_libraries_in_progress || IsBinaryUpgrade)
		return;
	shared_reserve();
	commands_install();
	launcher_register();
}
