# What the troubles of some subscribers, and the calls of an operator, cost a healthy subscriber.
package Bench::Isolation;

use strict;
use warnings;
use experimental 'signatures';

use Bench::Report qw(median);
use Bench::Rig qw(scaled timed);
use Bench::Usage qw(relay_cpu_seconds relay_virtual_kilobytes);
use List::Util qw(max min pairkeys pairs sum);
use Outbox::Receiver;
use Outbox::Wait qw(now pause);

# The healthy subscriber is s0, which gets only the rig's own topic.
sub new_rig (%how)
{
	my %settings = (fsync => 'off', %{ $how{settings} // {} });
	return Bench::Rig->new(%how, settings => \%settings, options => { topics => '{order.placed}' });
}

# Subscribes $name1, $name2 and so on.  The options are SQL, and may use that number as i.
sub crowd ($rig, $name, $count, $url, $options = "'{$name}'")
{
	return $rig->sql(
		"SELECT count(outbox_subscribe('$name' || i, \$1, $options)) FROM generate_series(1, $count) i",
		$url);
}

# A receiver that accepts requests and never answers.
sub hanging_sink ()
{
	my $sink = Bench::Sink->new;
	$sink->ask('refuse 1 0');
	return $sink;
}

sub await_changes ($rig)
{
	pause(0.1) while $rig->sql('SELECT 1 FROM outbox.change LIMIT 1');
	return;
}

# The longest time, in milliseconds, that an event for s0 takes from the start of $work until the
# relay has applied all its changes.  There are 100 such events a second.
sub worst_delay ($rig, $work)
{
	my $stop = $rig->start_traffic(qw(-R 100));
	pause(0.5);
	$work->();
	await_changes($rig);
	pause(0.5);
	return $rig->sink->expect($stop->())->{max};
}

# The rates of s0 in one backlog after another, for so many seconds.
sub rates ($rig, $seconds)
{
	my $end = now() + $seconds;
	my @rates;
	push @rates, $rig->drain(scaled(10_000), scaled(10_000), analyze => 0)
	  while now() < $end || !@rates;
	return @rates;
}

# The time is longer than the default timeout, so the crowd's requests also end and are retried.
sub neighbours ($count, $reply_ms, $refusal = undef)
{
	my $rig = new_rig(delay_ms => 20);
	my $sink = Bench::Sink->new;
	$sink->ask("refuse 1 $refusal") if defined $refusal;
	crowd($rig, 'crowd', scaled($count), $sink->url(0, $reply_ms));
	await_changes($rig);
	my $alone = median(rates($rig, scaled(4)));
	$rig->fill(200, 200, topic => "'crowd'");
	my @beside = rates($rig, scaled(20));
	my $mean = @beside / sum(map { 1 / $_ } @beside);
	$rig->node->stop('immediate');
	return ($mean / $alone, min(@beside) / $alone);
}

# The arguments of neighbours().  A status of 0 is no reply.
my @CROWDS = (
	'300 hanging' => [ 300, 0, 0 ],
	'5,000 hanging' => [ 5000, 0, 0 ],
	'5,000 slow' => [ 5000, 2000 ],
	'1,000 broken' => [ 1000, 0, 500 ]);

sub hanging ($)
{
	my @figures;
	for my $crowd (pairs @CROWDS)
	{
		my ($label, $arguments) = @$crowd;
		my ($mean, $worst) = neighbours(@$arguments);
		push @figures, "share beside $label" => $mean, "worst backlog beside $label" => $worst;
	}
	return @figures;
}

# Seconds from the end of an outage of two seconds until five events of 40 kB have arrived, and then
# the time that a body of 1 MB takes.
sub recover ($crowd)
{
	my $rig = new_rig();
	my $slow = Bench::Sink->new;
	my $sized = sub ($bytes) { payload => "jsonb_build_object('text', repeat('x', $bytes))" };
	crowd($rig, 'large', $crowd, $slow->url(0, 2000));
	$rig->fill(scaled(300), scaled(300), topic => "'large'", $sized->(1e6));
	$rig->sink->ask('refuse 1 503');
	$rig->fill(5, 5, $sized->(40_000));
	pause(2);
	my $recovery = 5 / $rig->rate(5, sub { $rig->sink->ask('refuse 0 0') });
	$rig->sink->ask('reset');

	for my $n (0 .. 9)
	{
		$rig->sql($rig->events($n, $n, 1, $sized->(1e6)));
		pause(0.2);
	}
	my $large = $rig->sink->expect(10)->{max};
	$rig->node->stop('immediate');
	return ($recovery, $large);
}

sub large_bodies ($)
{
	my @alone = recover(0);
	my @beside = recover(10);
	return (
		'recovery s, alone' => $alone[0],
		'recovery s, beside' => $beside[0],
		'worst ms for 1 MB, alone' => $alone[1],
		'worst ms for 1 MB, beside' => $beside[1]);
}

sub operator ($)
{
	my $rig = new_rig();
	my $other = Bench::Sink->new;
	my ($backlogs, $events) = (scaled(1000), scaled(400_000));
	my $delay = sub ($query) {
		worst_delay($rig, sub { $rig->sql($query) });
	};

	$rig->fill(scaled(10_000), 1, topic => "'old'");
	crowd($rig, 'paused', $backlogs, $other->url, "ARRAY['t.' || i]");
	$rig->sql("UPDATE outbox.subscriber SET paused = true WHERE name <> 's0'");
	$rig->fill($events, $events, topic => "'t.' || 1 + i % $backlogs");
	$rig->sql("SELECT outbox_wait('s0')");
	my $delete_each = sub ($condition) {
		$delay->(
			"DO \$\$ DECLARE n bigint; BEGIN
		              FOR n IN SELECT sequence FROM outbox.event WHERE $condition LOOP
		                  DELETE FROM outbox.event WHERE sequence = n;
		              END LOOP;
		          END \$\$");
	};
	my @figures = (
		'ms, no call' => worst_delay($rig, sub { pause(scaled(3)) }),
		'ms, deletes' => $delete_each->("topic = 'old'"),
		'ms, deletes of pending' => $delete_each->("topic LIKE 't.%' AND entity::bigint % 41 = 0"),
		'ms, subscribe' =>
		  worst_delay($rig, sub { crowd($rig, 'new', scaled(10_000), $other->url) }),
		'ms, update' => $delay->("UPDATE outbox.subscriber SET timeout = '20s' WHERE name <> 's0'"),
		'ms, new topics' =>
		  $delay->("UPDATE outbox.subscriber SET topics = '{newer}' WHERE name LIKE 'new%'"),
		'ms, unsubscribe' => $delay->(
			"SELECT count(outbox_unsubscribe(name)) FROM outbox.subscriber WHERE name <> 's0'"));

	$rig->node->subscribe('all', $other->url, topics => '{t.*}', max_attempts => 1);
	push @figures,
	  'ms, replay' => worst_delay($rig,
		sub { $other->expect($rig->sql("SELECT outbox_replay('all', '-infinity')")) });
	$rig->node->drain;
	add_dead_letters($rig, 'all', scaled(200_000));
	$other->ask('reset');
	return (@figures,
		'ms, retry' =>
		  worst_delay($rig, sub { $other->expect($rig->sql("SELECT outbox_retry('all')")) }));
}

# A receiver that refuses everything is sent only 50 events a second, so the rows are written here.
sub add_dead_letters ($rig, $name, $count)
{
	return $rig->sql(
		"INSERT INTO outbox.dead (sequence, subscriber, attempts, last_status, last_error)
		 SELECT sequence, s.id, 1, 400, 'HTTP 400' FROM outbox.subscriber s, outbox.event e
		 WHERE name = \$1 AND outbox.matches(s.id, s.origin, s.tenant, topics, e.origin, topic, e.tenant, addressee)
		 ORDER BY sequence LIMIT $count",
		$name);
}

# Each filter matches one event, so the last arrival says when all have been run.
sub filters ($)
{
	my $rig = new_rig();
	my $other = Bench::Sink->new;
	my ($filters, $events) = (scaled(2000), scaled(10_000));
	my $step = int($events / $filters);
	crowd($rig, 'rows', $filters, $other->url, "'{rows}', ('\$.n + 1 == ' || i * $step)::jsonpath");
	await_changes($rig);
	my $seconds;
	my $work = sub {
		$rig->fill($events, $events, topic => "'rows'", payload => "jsonb_build_object('n', i)");
		$other->expect($filters);
	};
	return (
		'worst ms' => worst_delay($rig, sub { $seconds = timed($work) }),
		's to filter all' => $seconds);
}

# Checkpoints would add images of whole pages, which depend on when they happen to come.
sub refusing ($)
{
	my $rig = new_rig(settings => { checkpoint_timeout => '1h' });
	my $count = scaled(1500);
	my $closed = Outbox::Receiver->new->stop;
	crowd($rig, 'down', $count, $closed->url, "'{order.placed}'");
	my $bytes = sub ($work) { my $before = $rig->wal_bytes; $work->(); $rig->wal_bytes - $before };
	my $events;
	my $busy = sub { $events = $rig->traffic(qw(-R 10 -T), scaled(30)) };
	my @figures =
	  map { ("WAL bytes each, $_" => $bytes->($busy) / ($events || 1) / $count) } 'first', 'later';
	return (
		@figures,
		'idle WAL bytes/s each' => $bytes->(sub { pause(scaled(300)) }) / scaled(300) / $count,
		'chunk MB' => $rig->sql("SELECT pg_total_relation_size('outbox.chunk') / 2^20"));
}

# The default of 8 worker processes leaves 5 for relays.
sub databases ($)
{
	my $rig = new_rig();
	my $sink = hanging_sink();
	for my $name (map { "d$_" } 1 .. 8)
	{
		$rig->sql("CREATE DATABASE $name");
		my $db = $rig->node->session($name);
		$db->sql('CREATE EXTENSION outbox');
		$db->subscribe('s', $sink->url, timeout => '1min');
		$db->sql($rig->events(0, 0, 1));
	}
	my $worst = $rig->sink->expect($rig->traffic(qw(-R 2 -T), max(5, scaled(30))))->{max};
	return ('worst s' => $worst / 1000, 'hanging requests' => $sink->ask->{requests});
}

# Of the 40 others, ten each refuse connections, answer 500, fail one request in five, and hang.
sub rig_with_failing ()
{
	my $rig = new_rig();
	my ($other, $hanging) = (Bench::Sink->new, hanging_sink());
	my $closed = Outbox::Receiver->new->stop;
	my %urls = (
		down => $closed->url,
		broken => $other->url(0, 0, 100),
		flaky => $other->url(0, 0, 20),
		hanging => $hanging->url);
	crowd($rig, $_, 10, $urls{$_}, "'{order.placed}'") for sort keys %urls;
	return { rig => $rig, receivers => [ $other, $hanging, $closed ], costs => [] };
}

# Loads the servers side by side for a minute, and notes each relay's microseconds for an event.
sub load_for_a_minute (@servers)
{
	for my $server (@servers)
	{
		$server->{before} = relay_cpu_seconds($server->{rig}->node);
		$server->{stop} = $server->{rig}->start_traffic(qw(-R 100));
	}
	pause(scaled(60));
	for my $server (@servers)
	{
		my $events = $server->{stop}->();
		$server->{rig}->sink->expect($events);
		my $seconds = relay_cpu_seconds($server->{rig}->node) - $server->{before};
		push @{ $server->{costs} }, 1e6 * $seconds / $events;
	}
	return;
}

# The snapshot is taken after a minute, when the failing subscribers have filled their memory. Their
# backlogs go on growing, so a second server with no snapshot shows what that costs by itself.
sub snapshot_failing ($)
{
	my @servers = map { rig_with_failing() } 1, 2;
	load_for_a_minute(@servers);
	my $holder = $servers[0]{rig}->node->session;
	$holder->sql($_) for 'BEGIN ISOLATION LEVEL REPEATABLE READ', 'SELECT 1';
	load_for_a_minute(@servers) for 1 .. 10;

	my ($held, $free) = map { $_->{costs} } @servers;
	return (
		(map { ("CPU us an event, minute $_" => $held->[$_]) } 1 .. 10),
		'end/start' => sum(@$held[ 9, 10 ]) / sum(@$held[ 1, 2 ]),
		'end/start, no snapshot' => sum(@$free[ 9, 10 ]) / sum(@$free[ 1, 2 ]),
		'end, snapshot/none' => sum(@$held[ 9, 10 ]) / sum(@$free[ 9, 10 ]));
}

# The median CPU time of a relay that starts for one event, up to 3 seconds later.
sub start_cost ($rig)
{
	my @costs;
	for (1 .. 5)
	{
		$rig->node->restart;
		$rig->sink->ask('reset');
		$rig->sql($rig->events(0, 0, 1));
		$rig->sink->expect(1);
		pause(3);
		push @costs, 1000 * relay_cpu_seconds($rig->node);
	}
	return median(@costs);
}

# All the events are past their retention, so only the dead letters keep them.
sub dead_letters ($)
{
	my $count = scaled(200_000);
	my @costs;
	for my $dead (0, $count)
	{
		my $rig = new_rig();
		$rig->fill($count, $count);
		$rig->node->drain;
		add_dead_letters($rig, 's0', $dead);
		$rig->node->configure('outbox.retention' => 1);
		my $swept = "SELECT NOT unswept && int8range(0, read_to) FROM outbox.cursor";
		pause(0.2) while $rig->sql($swept) ne 't';
		$rig->sql('VACUUM');
		push @costs, start_cost($rig);
		$rig->node->stop;
	}
	return (
		'CPU ms, none' => $costs[0],
		'CPU ms, dead letters' => $costs[1],
		'dead/none' => $costs[1] / $costs[0]);
}

# The events are emitted before the limit is set, since it would apply to the emitter too.
sub memory_limit ($)
{
	my $rig = Bench::Rig->new(subscribers => 8, delay_ms => 100);
	my $node = $rig->node;
	my $count = scaled(10);
	my $limit = relay_virtual_kilobytes($node) + 120 * 1024;
	$rig->sql('UPDATE outbox.subscriber SET paused = true');
	$rig->fill($count, $count, payload => "jsonb_build_object('text', repeat('x', 15000000))");
	$node->stop;
	$node->run('sh', '-c', "ulimit -v $limit && exec pg_ctl start -l server.log");
	my $rate =
	  $rig->rate(8 * $count, sub { $rig->sql('UPDATE outbox.subscriber SET paused = false') });
	my $deaths = () = $node->log_text =~ /"outbox relay.*(?:exit code [1-9]|signal)/g;
	return ('events/s' => $rate, 'relay deaths' => $deaths, repeats => $rig->sink->ask->{repeats});
}

# One subscriber has all the dead letters, which tempts the planner to scan them for each of the others.
sub many_status ($)
{
	my @figures;
	for my $count (10, 10 + scaled(19_990))
	{
		my $rig = new_rig(settings => { jit => 'on' });
		my $label = $count == 10 ? 'few' : 'many';
		crowd($rig, 't', $count - 1, $rig->sink->url, "ARRAY['t.' || i]");
		$rig->fill(scaled(20_000), scaled(20_000), topic => "'t.' || 1 + i % ($count - 1)");
		$rig->fill(scaled(100_000), scaled(100_000));
		$rig->node->drain;
		add_dead_letters($rig, 's0', scaled(100_000));
		$rig->sql('VACUUM ANALYZE');
		my $id = $rig->sql('SELECT id FROM outbox.event LIMIT 1');
		my @queries = (
			'one status' => "SELECT * FROM outbox.status WHERE subscriber = 't1'",
			'all status' => 'SELECT count(s) FROM outbox.status s',
			metrics => 'SELECT length(outbox_metrics())',
			trace => "SELECT count(*) FROM outbox_trace('$id'::uuid)",
			'wait for one' => "SELECT outbox_wait('t1')",
			'wait for all' => 'SELECT outbox_wait()');

		for my $query (pairs @queries)
		{
			my $run = sub { $rig->sql($query->value) };
			push @figures, $query->key . " ms, $label" => 1000 * median(map { timed($run) } 1 .. 3);
		}
		$rig->node->stop;
	}
	return @figures;
}

our @CASES = (
	{
		name => 'hanging',
		about =>
		  'The share of its rate that a subscriber keeps beside crowds that hang, take 2 s or answer 500',
		targets => [ map { "share beside $_ >= 0.8" } pairkeys @CROWDS ],
		run => \&hanging
	},
	{
		name => 'large_bodies',
		about => 'Recovery from an outage, beside ten slow subscribers with 1 MB events',
		targets => [ 'recovery s, beside <= 3', 'worst ms for 1 MB, beside <= 100' ],
		run => \&large_bodies
	},
	{
		name => 'operator',
		about => "The longest delay of an unrelated event during an operator's bulk calls",
		targets => [
			map { "ms, $_ <= 100" } 'deletes',
			'deletes of pending',
			'subscribe', 'update', 'new topics', 'unsubscribe', 'replay', 'retry'
		],
		run => \&operator
	},
	{
		name => 'filters',
		about => 'The longest delay of an unrelated event while 2,000 filters see 10,000 events',
		targets => ['worst ms <= 100'],
		run => \&filters
	},
	{
		name => 'refusing',
		about => '1,500 subscribers that refuse connections: 10 events a second, then none',
		targets => [
			'WAL bytes each, first <= 100',
			'WAL bytes each, later <= 100',
			'idle WAL bytes/s each <= 10'
		],
		run => \&refusing
	},
	{
		name => 'databases',
		about => 'A healthy database beside 8 with a hanging request, on 5 worker slots',
		targets => ['worst s <= 5'],
		run => \&databases
	},
	{
		name => 'snapshot_failing',
		about => 'A snapshot held for 10 minutes, with 40 failing subscribers',
		targets => [ 'end/start <= 1.2', 'end, snapshot/none <= 1.2' ],
		run => \&snapshot_failing
	},
	{
		name => 'dead_letters',
		about => 'The start of a relay, with 200,000 dead letters and with none',
		targets => ['dead/none <= 1.2'],
		run => \&dead_letters
	},
	{
		name => 'memory_limit',
		about => '15 MB events for 8 subscribers, with ulimit -v 120 MB above an idle relay',
		targets => ['relay deaths <= 0'],
		run => \&memory_limit
	},
	{
		name => 'many_status',
		about => 'Status, metrics, trace and wait, with 10 subscribers and with 20,000',
		targets => [
			'one status ms, many <= 100',
			'wait for one ms, many <= 100',
			'all status ms, few <= 100'
		],
		run => \&many_status
	});

1;
