/*
 * outbox.c
 *		The library's entry point.  docs/architecture.md has a map of the rest.
 */
#include "compat.h"

#include "miscadmin.h"

#include "emit/unread_emits.h"
#include "log_redaction.h"
#include "relay/commands.h"
#include "relay/launcher.h"
#include "settings.h"
#include "shared.h"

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
