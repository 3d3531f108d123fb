/*
 * simulation.h
 *		Runs the real holds and scheduler in a made-up world, in made-up time.
 *
 *	world.c		the clock, the dice, and the log of events
 *	store.c		the tables, behind backlog.h
 *	relay.c		the main loop: read, take turns, save, crash
 *	operator.c	skip, erase, retry, replay, change of options, handover
 *	referee.c	checks the promises at every request, save and step
 *
 * mayhem.c and scenarios.c each make a world and say what happens in it.  The
 * relay's own work takes no time here, so delays are only those it chooses.
 */
#ifndef OUTBOX_SIMULATION_H
#define OUTBOX_SIMULATION_H

#include "reader/holds.h"
#include "scheduler/journal.h"

#define MOST_SUBSCRIBERS 40

#define require(condition, ...) \
	do \
	{ \
		if (!(condition)) \
			elog(ERROR, __VA_ARGS__); \
	} while (0)

typedef struct Event
{
	int entity;
	int previous;	   /* the sequence before it in its entity, or 0 */
	TransactionId xid; /* invalid once committed */
	bool gone;		   /* rolled back or erased */
	uint64 audience;   /* a bit for each subscriber that wants it */
} Event;

/* What the referee knows of one event and one subscriber. */
typedef struct Debt
{
	int owed;				/* once, and again for each replay */
	int skips;				/* an operator's; they overtake a request in flight */
	bool passed;			/* acknowledged or dead in its turn, so all before it are done with */
	bool dead;				/* by max_attempts */
	int failures;			/* on its own, and not for want of a connection */
	int refusals;			/* those of the present copy that must have counted */
	int64 silent_at_answer; /* the receiver's count of answers when it last met silence */
	Instant not_before;
	Instant acknowledged_at;
} Debt;

typedef struct LaneRows
{
	bool exists;
	StoredLane lane;
	int64 *places; /* the sequence at each place, or 0 */
	int capacity;
	int nparked;
} LaneRows;

typedef struct Chunk
{
	int64 id;
	RangeSet numbers;
} Chunk;

/* One subscriber's rows. */
typedef struct Tables
{
	List *chunks;	 /* Chunk, by id */
	LaneRows *lanes; /* by entity */
	FeedState state;
} Tables;

typedef struct Store
{
	MemoryContext context;
	int64 read_to;
	RangeSet held;
	Tables tables[MOST_SUBSCRIBERS];
} Store;

typedef struct Subscriber Subscriber;

/* A request on its way. */
typedef struct Flight
{
	pairingheap_node node;
	Subscriber *subscriber;
	Request *request;
	Reply reply;
	Instant ends_at;
	int nevents;
	struct
	{
		int64 sequence;
		int skips;
	} events[FLEXIBLE_ARRAY_MEMBER];
} Flight;

/* Fills in the reply, and returns how long it takes. */
typedef int64 (*Receiver)(const Flight *flight, Reply *reply);

struct Subscriber
{
	int index;
	Policy policy;
	Receiver receiver;
	Feed *router; /* the same as sender, unless another relay has taken over */
	Feed *sender;

	/* The referee's */
	Debt *debts; /* by sequence */
	bool *busy;	 /* by entity */
	int in_flight;
	int64 requests;
	int64 acknowledged; /* events */
	int64 answers;
	bool gone;
	Instant retry_after_until;
	Instant rate_at;
	Instant last_start;
	int64 longest_gap; /* between the starts of two requests */
};

typedef struct World
{
	MemoryContext context;
	uint64 dice;
	Instant now;
	double faults; /* how likely the relay's small mishaps are; 0 for none */
	Instant saves_fail_until;
	int max_weight;

	Event *events; /* by sequence, from 1 */
	int nevents;
	int most_events;
	int *last_of; /* by entity */
	int nentities;
	List *open_xids;
	TransactionId last_xid;
	bool log_changed;

	Subscriber subscribers[MOST_SUBSCRIBERS];
	int nsubscribers;
	Store *store;
	Store *durable; /* what a crash may take the store back to */

	int events_in_flight;
	int peak_in_flight;
	int peak_weight;
	int64 parked; /* rows ever */
	int64 queries;
} World;

extern World world;

#define foreach_subscriber(s) \
	for (Subscriber *s = world.subscribers; s < world.subscribers + world.nsubscribers; s++)

/* world.c */
extern void world_begin(int64 seed, int most_events, int nentities, int max_weight);
extern Subscriber *world_subscribe(const Policy *policy, Receiver receiver);
extern int64 roll(int64 sides);
extern bool chance(double probability);
extern uint64 key_of(int entity);
extern int entity_of(uint64 key);
extern TransactionId transaction_begin(void);
extern void transaction_end(TransactionId xid, bool commit);
extern bool transaction_is_open(TransactionId xid);
extern int64 emit(int entity, TransactionId xid, uint64 audience);
extern bool is_wanted(const Subscriber *subscriber, int64 sequence);

/* store.c */
extern Store *store_copy(const Store *store);
extern Tables *tables_of(const Subscriber *subscriber);
extern void store_edit_chunk(const Subscriber *subscriber, const ChunkEdit *edit);
extern void store_apply(const Feed *feed);
extern void store_flush(void);
extern bool store_has_read(int64 sequence);
extern int *store_count_copies(const Subscriber *subscriber);

/* relay.c */
extern void relay_start(void);
extern Feed *relay_make_feed(Subscriber *subscriber);
extern bool relay_save(void);
extern void relay_crash(bool lose_saves);
extern void relay_run(int64 duration);
extern void relay_finish(void);

/* operator.c */
extern void operator_skip(Subscriber *subscriber, int64 sequence);
extern void operator_erase(int64 sequence);
extern void operator_retry(Subscriber *subscriber, const RangeSet *numbers);
extern void operator_replay(Subscriber *subscriber, int64 lo, int64 hi);
extern void operator_change(Subscriber *subscriber, const Policy *policy);
extern void operator_hand_over(Subscriber *subscriber);

/* referee.c */
extern void referee_launch(Flight *flight);
extern void referee_reply(const Flight *flight, const Failure *dead);
extern void referee_weigh(void);
extern void referee_audit(void);
extern void referee_crash(void);
extern void referee_finish(void);

/* Each raises an error if a check fails. */
extern char *run_mayhem(int64 seed);
extern char *run_scenario(const char *name);
extern char *scenario_names(void);
extern void check_rangesets(int64 seed);

#endif
