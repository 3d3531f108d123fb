/*
 * isolation.c
 *		Promise 4: a healthy subscriber keeps its rate and its short delay beside bad ones.
 *
 * The relay's work takes time here.  Each run is made twice, first with the healthy
 * subscriber alone.  Its events come one by one while the trouble builds up, which gives
 * the delay, and then as a backlog, which gives the rate.  In the end all receivers get
 * well, and the referee checks that the bad ones have lost nothing either.
 */
#include "compat.h"

#include <math.h>

#include "access/transam.h"

#include "simulation.h"

#define BAD_SUBSCRIBERS 300
#define LEAST_SHARE_OF_RATE 0.8
#define LONGEST_DELAY_MS 100

#define TICK MILLISECONDS(10)
#define TICKS_OF_TRICKLE 2000 /* longer than the timeout */
#define BACKLOG 100000
#define HEALTHY_ENTITIES 1000
#define BAD_ENTITIES 50

/* The bad subscribers' events: some at the start, and then 10 a second. */
#define FIRST_BURST 200
#define TICKS_PER_BAD_EVENT 10
#define TICKS_PER_LARGE_EVENT 100

#define TICKS_PER_FLOOD 700
#define CALLS_IN_FLOOD 2000

typedef enum Topic
{
	TOPIC_HEALTHY,
	TOPIC_BAD,
	TOPIC_LARGE,
	TOPIC_UNUSED,
} Topic;

typedef enum Trouble
{
	HANGING,
	SLOW,
	UNREACHABLE,
	OVERLOADED,
	REFUSING,
	PAUSED,
	LARGE_BODIES,
	CHEAP_FILTERS,
	COSTLY_FILTERS,
	FLOODS_OF_CHANGES,
	MIXED, /* each bad subscriber has one of the above */
	NO_TROUBLE
} Trouble;

static const char *const names[] = {
	[HANGING] = "hanging_receivers",
	[SLOW] = "slow_receivers",
	[UNREACHABLE] = "refused_connections",
	[OVERLOADED] = "receivers_that_answer_503",
	[REFUSING] = "receivers_that_answer_500",
	[PAUSED] = "paused_subscribers",
	[LARGE_BODIES] = "large_bodies",
	[CHEAP_FILTERS] = "cheap_filters",
	[COSTLY_FILTERS] = "costly_filters",
	[FLOODS_OF_CHANGES] = "floods_of_changes",
	[MIXED] = "a_mix_of_all",
};

static struct
{
	Trouble trouble;
	Trouble troubles[1 + BAD_SUBSCRIBERS]; /* by subscriber */
	int64 latency;						   /* of the healthy receiver */
	bool is_over;
	int ticks;
	Instant tick_at;
} run;

typedef struct Figures
{
	double rate;
	double longest_delay; /* in milliseconds, like the next */
	double mean_delay;
} Figures;

static int64
answer_well(const Flight *flight, Reply *reply)
{
	return run.latency;
}

static int64
answer_badly(const Flight *flight, Reply *reply)
{
	switch (run.is_over ? NO_TROUBLE : run.troubles[flight->subscriber->id])
	{
		case HANGING:
			reply->outcome = OUTCOME_UNAVAILABLE;
			return flight->subscriber->options.policy.timeout;
		case SLOW:
		case LARGE_BODIES:
			return SECONDS(1) + roll(SECONDS(9));
		case UNREACHABLE:
		case FLOODS_OF_CHANGES:
			reply->outcome = OUTCOME_UNREACHABLE;
			break;
		case OVERLOADED:
			reply->outcome = OUTCOME_UNAVAILABLE;
			break;
		case REFUSING:
			reply->outcome = OUTCOME_REFUSED;
			break;
		default:
			break;
	}
	return MILLISECONDS(1) + roll(MILLISECONDS(50));
}

static SimSubscriber *
subscribe(SimOptions options, Topic topic, Receiver receiver)
{
	options.topics = 1 << topic;
	return operator_subscribe(&options, receiver, SEQUENCE_END, InvalidTransactionId);
}

static void
add_bad_subscriber(void)
{
	Trouble trouble = run.trouble == MIXED ? (Trouble) roll(MIXED) : run.trouble;
	SimOptions options = {default_policy()};

	options.policy.paused = trouble == PAUSED;
	if (trouble == CHEAP_FILTERS || trouble == COSTLY_FILTERS)
		options.filter.traits = 1 << roll(NTRAITS);
	if (options.filter.traits)
		options.filter.cost = trouble == CHEAP_FILTERS ? 2 : PICK(50, 500, 5000, 20000);
	run.troubles[world.nsubscribers] = trouble;
	subscribe(options, trouble == LARGE_BODIES ? TOPIC_LARGE : TOPIC_BAD, answer_badly);
}

static void
emit_bad(Topic topic, int size)
{
	Event event = {.topic = topic, .size = size};

	event.entity = (int) roll(BAD_ENTITIES);
	event.trait = roll(NTRAITS);
	emit(event);
}

static int64
emit_healthy(void)
{
	return emit((Event){.entity = world.nevents % HEALTHY_ENTITIES, .size = 200});
}

/* All of the calls commit at the same moment. */
static void
flood(void)
{
	for (int i = 0; i < CALLS_IN_FLOOD; i++)
	{
		SimSubscriber *subscriber = &world.subscribers[1 + roll(BAD_SUBSCRIBERS)];
		int64 sequence = 1 + roll(FIRST_BURST);

		if (run.troubles[subscriber->id] != FLOODS_OF_CHANGES)
			continue;
		switch (roll(5))
		{
			case 0:
				emit_bad(TOPIC_UNUSED, 200);
				operator_erase(chance(0.05) ? sequence : world.nevents);
				break;
			case 1:
				operator_skip(subscriber, sequence);
				break;
			case 2:
				operator_replay(subscriber, sequence, sequence + 1);
				break;
			case 3:
				operator_retry(subscriber, sequence, sequence + 1);
				break;
			default:
				operator_update(subscriber, &subscriber->options, InvalidTransactionId);
		}
	}
}

/* Makes the trouble that is due, and runs the relay until the next tick. */
static void
tick(void)
{
	if (run.trouble != NO_TROUBLE)
	{
		if (run.ticks % TICKS_PER_BAD_EVENT == 0)
			emit_bad(TOPIC_BAD, 200);
		if (run.ticks % TICKS_PER_LARGE_EVENT == 0)
			emit_bad(TOPIC_LARGE, MEGABYTE);
		if (run.ticks % TICKS_PER_FLOOD == TICKS_OF_TRICKLE % TICKS_PER_FLOOD)
			flood();
	}
	run.ticks++;
	run.tick_at += TICK;
	if (world.now < run.tick_at)
		relay_run(run.tick_at - world.now);
}

/* A delay counts from when the event was due, since a long pass holds up this function too. */
static void
measure_delay(const SimSubscriber *healthy, Figures *figures)
{
	int64 *sequences = palloc(TICKS_OF_TRICKLE * sizeof(int64));
	Instant start = run.tick_at = world.now;

	for (int i = 0; i < TICKS_OF_TRICKLE; i++)
	{
		sequences[i] = emit_healthy();
		tick();
	}
	relay_run(run.latency + MILLISECONDS(LONGEST_DELAY_MS));
	for (int i = 0; i < TICKS_OF_TRICKLE; i++)
	{
		Instant at = debt_of(healthy, sequences[i])->acknowledged_at;
		double delay = (double) ((at ? at : world.now) - (start + i * TICK) - run.latency) / 1000;

		figures->longest_delay = fmax(figures->longest_delay, delay);
		figures->mean_delay += delay / TICKS_OF_TRICKLE;
	}
}

static void
measure_rate(const SimSubscriber *healthy, Figures *figures)
{
	int64 before = healthy->acknowledged;
	Instant start = run.tick_at = world.now;

	for (int i = 0; i < BACKLOG; i++)
		emit_healthy();
	while (healthy->acknowledged < before + BACKLOG && world.now < start + SECONDS(20))
		tick();
	figures->rate =
		(double) (healthy->acknowledged - before) * USECS_PER_SEC / (double) (world.now - start);
}

static Figures
measure(Trouble trouble, int64 seed)
{
	Figures figures = {0};

	world_begin(seed, (Limits){.events = BACKLOG + 5 * TICKS_OF_TRICKLE,
							   .entities = HEALTHY_ENTITIES,
							   .subscribers = 1 + BAD_SUBSCRIBERS,
							   .weight = 320000});
	world.work_takes_time = true;
	memset(&run, 0, sizeof(run));
	run.trouble = trouble;

	/* The relay's own work limits the rate with the first, and the receiver with the second. */
	run.latency = seed % 2 ? MILLISECONDS(2) : MILLISECONDS(20);

	SimOptions options = {default_policy()};

	/* A filter makes it depend on catch-ups, like the bad ones. */
	if (seed % 4 == 3 || seed % 4 == 0)
		options.filter = (Filter){.traits = 1, .cost = 1};

	const SimSubscriber *healthy = subscribe(options, TOPIC_HEALTHY, answer_well);

	/* It has shown itself to be healthy, but is idle when the trouble begins. */
	emit_healthy();
	relay_run(SECONDS(5));
	while (trouble != NO_TROUBLE && world.nsubscribers <= BAD_SUBSCRIBERS)
		add_bad_subscriber();
	for (int i = 0; trouble != NO_TROUBLE && i < FIRST_BURST; i++)
		emit_bad(TOPIC_BAD, 200);
	measure_delay(healthy, &figures);
	measure_rate(healthy, &figures);
	return figures;
}

static void
recover(void)
{
	run.is_over = true;
	foreach_subscriber(subscriber)
	{
		SimOptions options = subscriber->options;

		options.filter.cost = 0;
		operator_update(subscriber, &options, InvalidTransactionId);
		operator_resume(subscriber);
	}
	relay_finish();
}

void
run_isolation(const char *name, int64 seed)
{
	Trouble trouble = 0;

	while (strcmp(name, names[trouble]) != 0)
		require(++trouble < lengthof(names), "no trouble \"%s\"", name);

	Figures alone = measure(NO_TROUBLE, seed);
	Figures beside = measure(trouble, seed);

	expect("share of its rate alone", beside.rate / alone.rate, LEAST_SHARE_OF_RATE, INFINITY);
	expect("longest delay in ms", beside.longest_delay, 0, LONGEST_DELAY_MS);
	expect("mean", beside.mean_delay, 0, LONGEST_DELAY_MS / 10.0);

	recover();
}

/* Separated by spaces. */
char *
trouble_names(void)
{
	char *all = "";

	for (size_t i = 0; i < lengthof(names); i++)
		all = psprintf("%s%s ", all, names[i]);
	return all;
}
