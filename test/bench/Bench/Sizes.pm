# Whether speed and memory hold as things grow: backlogs, subscribers, payloads and time.
package Bench::Sizes;

use strict;
use warnings;
use experimental 'signatures';

use Bench::Report qw(median);
use Bench::Rig qw(scaled timed);
use Bench::Usage qw(cpu_seconds relay_megabytes);
use List::Util qw(max);
use Outbox::Wait qw(pause);

# The rate at which a paused subscriber catches up on $count events, and the relay's memory.
sub catch_up ($count, $entities, %how)
{
	my $rig = Bench::Rig->new;
	my $rate;
	$rig->sql("SELECT outbox_pause('s0')");
	$rig->fill($count, $entities, %how);
	$rig->sql('CHECKPOINT');
	my $resume = sub { $rig->sql("SELECT outbox_resume('s0')") };
	my $megabytes = relay_megabytes($rig->node, sub { $rate = $rig->rate($count, $resume) });
	$rig->node->stop;
	return ($rate, $megabytes);
}

# Subscribes tN to the topic t.N, for $count values of N from 0.
sub subscribe_by_topic ($rig, $count)
{
	return $rig->sql(
		"SELECT count(outbox_subscribe('t' || i, \$1, topics => ARRAY['t.' || i]))
		 FROM generate_series(0, $count - 1) i", $rig->sink->url);
}

# A case that takes the rate $rate_of->($rig, $count) at two sizes, each on a new server.
sub tenfold ($name, $about, $rate_of, %how)
{
	my $run = sub ($) {
		my @rates;
		for my $count (scaled(100_000), 10 * scaled(100_000))
		{
			my $rig = Bench::Rig->new(%how);
			push @rates, $rate_of->($rig, $count);
			$rig->node->stop;
		}
		return (
			'events/s' => $rates[0],
			'events/s, tenfold' => $rates[1],
			'tenfold/onefold' => $rates[1] / $rates[0]);
	};
	return { name => $name, about => $about, targets => ['tenfold/onefold >= 0.8'], run => $run };
}

sub drain ($rig, $count) { return $rig->drain($count, scaled(10_000)) }

sub backlog ($)
{
	my ($small) = catch_up(scaled(100_000), scaled(10_000));
	my ($large, $megabytes) = catch_up(scaled(10_000_000), scaled(10_000));
	return (
		'events/s, small' => $small,
		'events/s, large' => $large,
		'large/small' => $large / $small,
		'relay MB' => $megabytes);
}

sub subscribers ($)
{
	my $rig = Bench::Rig->new(subscribers => 0, settings => { autovacuum => 'off' });
	my @work = (scaled(100_000), scaled(10_000));
	subscribe_by_topic($rig, 1);
	my $alone = $rig->drain(@work, topic => "'t.0'");
	$rig->sql("SELECT outbox_unsubscribe('t0')");
	subscribe_by_topic($rig, max(4, scaled(10_000)));
	my $rate = $rig->drain(@work, topic => "'t.' || i % $work[1] % 4");

	# The first look at the WAL prunes a catalog page, and within 25 s of any such activity the
	# background writer adds a record.
	$rig->wal_bytes;
	pause(max(2, scaled(30)));
	my ($wal, $cpu, $idle) = ($rig->wal_bytes, cpu_seconds($rig->node), scaled(20));
	pause($idle);
	return (
		'events/s, alone' => $alone,
		'events/s, among many' => $rate,
		'many/alone' => $rate / $alone,
		'idle % of a core' => 100 * (cpu_seconds($rig->node) - $cpu) / $idle,
		'idle WAL bytes' => $rig->wal_bytes - $wal);
}

# The same bytes in all at each size, of digests, which do not compress.  A byte of the largest costs
# about twice as much, since its memory comes fresh from the kernel; quadratic work would be 16 times.
sub payloads ($)
{
	my %bytes = ('10 kB' => 1e4, '1 MB' => 1e6, '16 MB' => 16e6);
	my (@figures, %cost);
	for my $size ('10 kB', '1 MB', '16 MB')
	{
		my $payload = "(SELECT jsonb_build_object('text', string_agg(md5(n::text), ''))
		                FROM generate_series(1, $bytes{$size} / 32) n)";
		my $count = scaled(480e6 / $bytes{$size});
		my ($rate, $megabytes) = catch_up($count, $count, payload => $payload);
		$cost{$size} = 1e9 / $rate / $bytes{$size};
		push @figures, "ms/MB at $size" => $cost{$size}, "relay MB at $size" => $megabytes;
	}
	return (@figures, 'ms/MB, 16 MB/1 MB' => $cost{'16 MB'} / $cost{'1 MB'});
}

sub retention ($)
{
	my $rig = Bench::Rig->new(settings => { 'outbox.retention' => scaled(10) });
	my (@figures, @totals);
	for my $step (1 .. 10)
	{
		$rig->sink->expect($rig->traffic(qw(-R 2000 -c 4 -T), scaled(60)));
		my ($tables, $indexes) = split /\|/, $rig->sql(
			"SELECT sum(pg_table_size(oid)) / 2^20, sum(pg_indexes_size(oid)) / 2^20
			 FROM pg_class WHERE relnamespace = 'outbox'::regnamespace AND relkind = 'r'");
		my $when = $step * scaled(60);
		push @figures, "table MB at $when s" => $tables, "index MB at $when s" => $indexes;
		push @totals, $tables + $indexes;
	}
	return (@figures, 'second half/first' => max(@totals[ 5 .. 9 ]) / max(@totals[ 0 .. 4 ]));
}

# Two subscribers have caught up, and the others are paused with their whole backlogs.
sub monitoring ($)
{
	my $rig = Bench::Rig->new(subscribers => 0);
	my $each = scaled(100_000);
	subscribe_by_topic($rig, 100);
	$rig->sql("SELECT outbox_pause('t' || i) FROM generate_series(2, 99) i");
	$rig->fill(100 * $each, 100 * scaled(10_000), topic => "'t.' || i % 100");
	$rig->sink->expect(2 * $each);
	$rig->sql('VACUUM ANALYZE');
	my $id = $rig->sql("SELECT id FROM outbox.event WHERE sequence > 50 * $each LIMIT 1");
	my $milliseconds = sub ($query) {
		1000 * median(
			map {
				timed(sub { $rig->sql($query) })
			} 1 .. 5);
	};
	return (
		'status ms' => $milliseconds->('TABLE outbox.status'),
		'metrics ms' => $milliseconds->('SELECT outbox_metrics()'),
		'trace id ms' => $milliseconds->("SELECT * FROM outbox_trace('$id'::uuid)"),
		'trace entity ms' => $milliseconds->("SELECT * FROM outbox_trace(entity => '42')"));
}

our @CASES = (
	{
		name => 'backlog',
		about => 'A backlog of 10 million, beside one of 100,000',
		targets => [ 'large/small >= 0.9', 'relay MB <= 64' ],
		run => \&backlog
	},
	{
		name => 'subscribers',
		about => '10,000 subscribers with a topic each: traffic on four, then none',
		targets => [ 'many/alone >= 0.5', 'idle % of a core <= 1', 'idle WAL bytes <= 0' ],
		run => \&subscribers
	},
	{
		name => 'payloads',
		about => '480 MB as payloads of 10 kB, 1 MB and 16 MB',
		targets =>
		  [ 'ms/MB, 16 MB/1 MB <= 3', 'relay MB at 10 kB <= 64', 'relay MB at 1 MB <= 64' ],
		run => \&payloads
	},
	{
		name => 'retention',
		about => '2,000 events a second for 10 minutes, kept for 10 seconds',
		targets => ['second half/first <= 1.1'],
		run => \&retention
	},
	{
		name => 'monitoring',
		about => 'Status, metrics and traces at 10 million events and 100 subscribers',
		targets => [ map { "$_ ms <= 100" } 'status', 'metrics', 'trace id', 'trace entity' ],
		run => \&monitoring
	},
	tenfold(
		'filter', 'A filter, on 100,000 events and on a million',
		\&drain, options => { filter => '$.total > 100 && $.items[*].sku == "B-2"' }),
	tenfold(
		'cloudevents', 'CloudEvents, 100,000 and a million',
		\&drain, options => { format => 'cloudevents' }),
	tenfold(
		'replay',
		'A replay of 100,000 events and of a million',
		sub ($rig, $count) {
			drain($rig, $count);
			$rig->node->drain;
			$rig->rate($count, sub { $rig->sql("SELECT outbox_replay('s0', '-infinity')") });
		}),
	tenfold(
		'inbox',
		'outbox_inbox, on 100,000 ids and on a million',
		sub ($rig, $count) {
			my $calls = "SELECT count(outbox_inbox('billing', md5(i::text)::uuid::text))
			             FROM generate_series(1, $count) i";
			$count / timed(sub { $rig->sql($calls) });
		}));

1;
