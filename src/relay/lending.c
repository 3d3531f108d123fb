/*
 * lending.c
 *		Lends busy subscribers to assistant relays, and takes them back.
 *
 * The lender goes on routing their events into stored chunks, and the assistant
 * sends from those.  A subscriber changes hands only with nothing in flight and
 * all its progress stored, so it has exactly one sender at any time.
 */
#include "compat.h"

#include <unistd.h>

#include "miscadmin.h"
#include "utils/memutils.h"

#include "relay/apply.h"
#include "relay/checkpoint.h"
#include "relay/gauge.h"
#include "relay/housekeeping.h"
#include "relay/lending.h"
#include "relay/roster.h"
#include "relay/worker.h"
#include "store/transaction.h"

#define MOST_ASSISTANTS 3
#define LONGEST_DRAIN MILLISECONDS(50)
#define REST_AFTER_LENDING MILLISECONDS(250)
#define REST_AFTER_RETURN SECONDS(1)
#define POLL MILLISECONDS(50)

typedef struct Credit
{
	Loan *loan; /* NULL if unused */
	BackgroundWorkerHandle *worker;
	bool is_back[LOAN_SIZE];
} Credit;

static Credit credits[MOST_ASSISTANTS];
static int ncredits;

/* Chosen for the next loan, and suspended until their requests end */
static int64 leaving[LOAN_SIZE];
static int nleaving;
static Instant drain_until;

static Instant consider_at;
static Instant wake_at = NEVER;

static List *
find_subscribers(const int64 *ids, int count)
{
	List *subscribers = NIL;

	for (int i = 0; i < count; i++)
		if (roster_find(ids[i]))
			subscribers = lappend(subscribers, roster_find(ids[i]));
	return subscribers;
}

static int
compare_requests(const ListCell *a, const ListCell *b)
{
	return pg_cmp_s64(((Subscriber *) lfirst(b))->requests, ((Subscriber *) lfirst(a))->requests);
}

/* Deals the subscribers that have been sending into two piles of about equal load. */
static void
choose_leaving(Instant now)
{
	List *subscribers = roster_list();
	int64 kept = 0;
	int64 lent = 0;
	ListCell *cell;

	list_sort(subscribers, compare_requests);
	foreach(cell, subscribers)
	{
		Subscriber *subscriber = lfirst(cell);

		if (lent < kept && subscriber->requests > 0 && !subscriber->lent && nleaving < LOAN_SIZE)
		{
			lent += subscriber->requests;
			leaving[nleaving++] = subscriber->subscription.id;
		}
		else
			kept += subscriber->requests;
		subscriber->requests = 0;
	}

	/* A small part of the load is not worth a process. */
	if (lent < kept / 4)
		nleaving = 0;
	for (int i = 0; i < nleaving; i++)
		roster_find(leaving[i])->feed->suspended = true;
	drain_until = now + LONGEST_DRAIN;
}

static void
keep(Subscriber *subscriber)
{
	subscriber->lent = subscriber->feed->suspended = false;
	feed_wake(subscriber->feed, 0);
}

static void
save_and_reload(void *subscribers)
{
	checkpoint_save();
	roster_reload_feeds(subscribers);
}

static Loan *
offer_loan(const List *subscribers)
{
	Loan *loan = NULL;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	for (int i = 0; i < max_worker_processes && !loan; i++)
		if (shared->loans[i].state == LOAN_FREE)
			loan = &shared->loans[i];
	if (loan)
	{
		loan->state = LOAN_OFFERED;
		loan->database = MyDatabaseId;
		loan->recalled = loan->orphaned = false;
		loan->nsubscribers = list_length(subscribers);
		for (int i = 0; i < loan->nsubscribers; i++)
		{
			loan->subscribers[i] = ((Subscriber *) list_nth(subscribers, i))->subscription.id;
			loan->given_back[i] = false;
		}
	}
	LWLockRelease(shared->lock);
	return loan;
}

/* If no worker starts, the loan comes back as any other does. */
static bool
lend(List *subscribers)
{
	ListCell *cell;

	foreach(cell, subscribers)
		((Subscriber *) lfirst(cell))->lent = true;
	if (subscribers == NIL ||
		!transaction_try(save_and_reload, subscribers, "hand over subscribers"))
		return false;

	Loan *loan = offer_loan(subscribers);

	if (loan)
		credits[ncredits++] = (Credit){.loan = loan, .worker = worker_start(MyDatabaseId, loan)};
	return loan != NULL;
}

static void
lend_once_drained(Instant now, bool may_lend)
{
	List *subscribers = find_subscribers(leaving, nleaving);
	List *drained = NIL;
	ListCell *cell;

	foreach(cell, subscribers)
		if (((Subscriber *) lfirst(cell))->sockets == 0)
			drained = lappend(drained, lfirst(cell));
	if (may_lend && list_length(drained) < list_length(subscribers) && now < drain_until)
		return;

	bool lent = may_lend && lend(drained);

	foreach(cell, subscribers)
		if (!lent || !list_member_ptr(drained, lfirst(cell)))
			keep(lfirst(cell));
	nleaving = 0;
	consider_at = now + REST_AFTER_LENDING;
}

/* Withdraws an offer whose worker never came, since a stray one could still take it up. */
static bool
has_ended(const Credit *credit)
{
	Loan *loan = credit->loan;
	pid_t pid;

	if (loan->state == LOAN_OFFERED &&
		(!credit->worker || GetBackgroundWorkerPid(credit->worker, &pid) == BGWH_STOPPED))
	{
		LWLockAcquire(shared->lock, LW_EXCLUSIVE);
		if (loan->state == LOAN_OFFERED)
			loan->state = LOAN_RETURNED;
		LWLockRelease(shared->lock);
	}
	return loan->state == LOAN_RETURNED;
}

/* Resumes the subscribers that have come back.  Returns whether the loan is over. */
static bool
take_back(Credit *credit)
{
	Loan *loan = credit->loan;
	bool ended = has_ended(credit);
	List *indexes = NIL;
	List *subscribers = NIL;
	ListCell *cell;

	for (int i = 0; (ended || loan->recalled) && i < loan->nsubscribers; i++)
	{
		if (credit->is_back[i] || !(ended || loan->given_back[i]))
			continue;
		indexes = lappend_int(indexes, i);
		subscribers = lappend(subscribers, roster_find(loan->subscribers[i]));
	}
	if (subscribers == NIL)
		return ended;
	if (!transaction_try(save_and_reload, subscribers, "take back subscribers"))
		return false;
	foreach(cell, subscribers)
		keep(lfirst(cell));
	foreach(cell, indexes)
		credit->is_back[lfirst_int(cell)] = true;
	apply_deferred_changes();
	return ended;
}

static void
close_credit(Credit *credit)
{
	credit->loan->state = LOAN_FREE;
	if (credit->worker)
		pfree(credit->worker);
	*credit = credits[--ncredits];
	apply_deferred_changes();
}

void
lending_take_news(Loan *loan)
{
	List *subscribers = pg_atomic_exchange_u32(&loan->has_news, 0) ? roster_list() : NIL;
	ListCell *cell;

	foreach(cell, subscribers)
		feed_expect_chunks(((Subscriber *) lfirst(cell))->feed);
}

/* Each goes back as soon as it is quiet, so that one hanging request holds up no other. */
void
lending_give_back(Loan *loan)
{
	for (int i = 0; i < loan->nsubscribers; i++)
	{
		const Subscriber *subscriber = roster_find(loan->subscribers[i]);

		if (loan->given_back[i] ||
			(subscriber && (subscriber->sockets > 0 || subscriber->feed->journal.changed)))
			continue;
		loan->given_back[i] = true;
		shared_wake(shared_my_database()->relay);
	}
}

static int
most_assistants(void)
{
	return (int) Min(sysconf(_SC_NPROCESSORS_ONLN) - 1, MOST_ASSISTANTS);
}

void
lending_tend(Instant now, bool may_lend)
{
	may_lend &= !shared->slots_wanted;
	if (!may_lend)
		lending_recall(NULL);
	for (int i = ncredits - 1; i >= 0; i--)
	{
		housekeeping_notice_progress(true);
		if (take_back(&credits[i]))
		{
			close_credit(&credits[i]);
			consider_at = now + REST_AFTER_RETURN;
		}
	}

	if (nleaving == 0 && may_lend && gauge_is_full() && now >= consider_at)
	{
		consider_at = now + POLL;
		if (ncredits < most_assistants())
			choose_leaving(now);
	}
	if (nleaving > 0)
		lend_once_drained(now, may_lend);
	wake_at = nleaving > 0 ? drain_until : ncredits > 0 ? now + POLL : NEVER;
}

Instant
lending_next_wake(void)
{
	return wake_at;
}

bool
lending_is_active(void)
{
	return ncredits > 0;
}

void
lending_notice_save(void)
{
	for (int i = 0; i < ncredits; i++)
	{
		pg_atomic_exchange_u32(&credits[i].loan->has_news, 1);
		shared_wake(credits[i].loan->assistant);
	}
}

bool
lending_recall(const int64 *subscriber)
{
	bool any = false;

	for (int i = 0; i < ncredits; i++)
	{
		Loan *loan = credits[i].loan;
		bool has_it = !subscriber;

		for (int j = 0; j < loan->nsubscribers && !has_it; j++)
			has_it = loan->subscribers[j] == *subscriber && !credits[i].is_back[j];
		if (has_it && !loan->recalled)
		{
			loan->recalled = true;
			shared_wake(loan->assistant);
		}
		any |= has_it;
	}
	return any;
}
