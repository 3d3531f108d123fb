# When the relay's core is full, it lends subscribers to an assistant.  Rendering many numbers fills
# it, and the benchmark's receiver is quick enough not to be the limit.
use Outbox::Test;

use lib 'test/bench';
use Bench::Sink;

plan skip_all => 'an assistant needs a second core' if `getconf _NPROCESSORS_ONLN` < 2;

my $SUBSCRIBERS = 6;
my $ENTITIES = 50;
my $ROUNDS_AT_ONCE = 8;
my $ATTEMPTS = 30;
my $RELAYS = q(FROM pg_stat_activity WHERE backend_type = 'outbox relay' AND datname = 'postgres');

my $node = Outbox::Cluster->new;
system('cc', '-O2', '-o', $node->dir . '/sink', 'test/bench/sink.c') == 0 or die 'no receiver';
my $sink = Bench::Sink->new($node->dir . '/sink');
$node->subscribe("s$_", $sink->url($_), timeout => '5min') for 1 .. $SUBSCRIBERS;

my $rounds = 0;

sub emit_round ()
{
	$node->sql(<<~"SQL");
		SELECT count(outbox_emit('t', e, jsonb_build_array(concat('@\@', e, ':$rounds:0'), numbers)))
		FROM generate_series(1, $ENTITIES) e,
		     (SELECT jsonb_agg(n) AS numbers FROM generate_series(1, 5000) n) filler
		SQL
	return $rounds++;
}

sub due () { return $rounds * $ENTITIES * $SUBSCRIBERS }
sub assistant () { return $node->sql("SELECT min(pid) $RELAYS AND query LIKE 'assisting%'") }

# Commits one backlog after another until there is an assistant, and returns its pid.
sub overload ()
{
	for (1 .. $ATTEMPTS)
	{
		$node->sql('BEGIN');
		emit_round() for 1 .. $ROUNDS_AT_ONCE;
		$node->sql('COMMIT');

		my $pid;
		wait_until('an assistant, or the end of the backlog',
			sub { ($pid = assistant()) || $sink->ask->{events} == due() });
		return $pid if $pid;
	}
	die "no assistant came\n";
}

sub all_arrive ($name)
{
	$node->drain;
	my $tally = $sink->ask;
	is($tally->{events}, due(), "$name: every event arrives");
	is($tally->{early}, 0, "$name: in order");
	return $tally->{repeats};
}

overload();
is(all_arrive('under load'), 0, 'with no repeat');
$node->becomes("SELECT count(*) $RELAYS AND query LIKE 'assisting%'", 0, 'the assistant leaves');

overload();
$node->sql('UPDATE outbox.subscriber SET paused = true');
$node->becomes('SELECT count(*) FROM outbox.change', 0, 'a change recalls the subscribers');
emit_round();
cmp_ok($sink->ask->{events}, '<', due(), 'which are paused');
$node->sql('UPDATE outbox.subscriber SET paused = false');
is(all_arrive('after a recall'), 0, 'with no repeat');

$node->sql('SELECT pg_terminate_backend($1)', overload());
is(all_arrive('after the assistant is terminated'), 0, 'with no repeat');

overload();
$node->sql("SELECT pg_terminate_backend(pid) $RELAYS AND query NOT LIKE 'assisting%'");
is(all_arrive('after the lender is terminated'), 0, 'with no repeat');
is($node->sql('SELECT sum(delivered) FROM outbox.status'), due(), 'both kept count');

$sink->ask('refuse 1000 0');
overload();
$node->sql(q(SELECT outbox_emit('t', 'hanging', '"@@1000:0:0"')));
wait_until('the end of the backlog', sub { $sink->ask->{events} == due() });
pause(1);
emit_round();
ok( wait_until('other entities', sub { $sink->ask->{events} == due() }),
	'an idle assistant goes on sending while a request hangs');
$node->sql(q(DELETE FROM outbox.event WHERE entity = 'hanging'));
$node->restart;

overload();
$node->restart('immediate');
all_arrive('after a crash');

done_testing;
