# What events cost over their whole life, from the emit to expiry and vacuum.
package Bench::Life;

use strict;
use warnings;
use experimental 'signatures';

use Bench::Report qw(median);
use Bench::Rig qw($ORDER scaled timed);
use List::Util qw(max);
use Outbox::Wait qw(now pause);

sub expire_all ($rig)
{
	$rig->node->configure('outbox.retention' => 1);
	pause(0.5) while $rig->sql('SELECT sequence FROM outbox.event ORDER BY 1 DESC LIMIT 1');
	return;
}

# The first change to a page after a checkpoint writes the whole page to the WAL.  Events always meet
# a checkpoint before they expire, and with the option unhurried, before each vacuum too.
sub wal_for_an_event (%how)
{
	my $rig = Bench::Rig->new(%how, settings => { autovacuum => 'off', %{ $how{settings} // {} } });
	my @vacuum = ($how{unhurried} ? 'CHECKPOINT' : (), 'VACUUM');
	my $count = scaled(200_000);
	my $before = $rig->wal_bytes;
	$rig->fill($count, scaled(10_000));
	$rig->node->drain;
	$rig->sql($_) for @vacuum, 'CHECKPOINT';
	expire_all($rig);
	$rig->sql($_) for @vacuum;
	my $bytes = ($rig->wal_bytes - $before) / $count;
	$rig->node->stop;
	return $bytes;
}

sub life ($)
{
	my @checksums = (initdb => ['--data-checksums']);
	return (
		'WAL bytes' => wal_for_an_event(),
		'with checksums' => wal_for_an_event(@checksums),
		'and three checkpoints' => wal_for_an_event(@checksums, unhurried => 1),
		'and wal_compression' =>
		  wal_for_an_event(@checksums, unhurried => 1, settings => { wal_compression => 'on' }));
}

sub gigabytes ($rig)
{
	return $rig->sql(<<~'SQL');
		SELECT sum(pg_total_relation_size(oid)) / 1e9
		FROM pg_class WHERE relnamespace = 'outbox'::regnamespace AND relkind = 'r'
		SQL
}

# The first events came faster than the later ones, so a fixed retention would not keep their number.
# Only the relay is told, since each reload of the server puts the next autovacuum off.
sub retain_only ($rig, $count)
{
	my $seconds = $rig->sql(<<~"SQL");
		SELECT ceil(extract(epoch FROM now() - emitted_at)) FROM outbox.event
		WHERE sequence >= (SELECT max(sequence) FROM outbox.event) - $count ORDER BY sequence LIMIT 1
		SQL
	$rig->node->append_settings('outbox.retention' => $seconds);
	kill 'HUP', $rig->node->relay_pid;
	return;
}

# These have no marks, since the receiver could not count so many.
sub emits ($count)
{
	return "SELECT count(outbox_emit('order.placed', i, $ORDER)) FROM generate_series(1, $count) i";
}

# 10,000 events a second in bulk, and 200 in transactions of their own.  Returns how long each of
# those transactions took, in milliseconds and in order of that time.
sub steady_load ($rig, $retained, $seconds)
{
	my $node = $rig->node;
	my $start = sub ($name, $calls, @options) {
		my $script = $node->append_file($name, emits($calls));
		return $node->spawn(qw(pgbench -n -M prepared -f), $script, -T => $seconds, @options);
	};
	my @writers =
	  ($start->(bulk => 100, qw(-R 100 -c 2)), $start->(single => 1, qw(-R 200 -c 2 -l)));
	for (my $end = now() + $seconds; now() < $end; pause(1))
	{
		retain_only($rig, $retained);
	}
	($node->reap($_))[0] and die "a writer failed\n" for @writers;

	# A line has the time from when the transaction was due, and last how late it began.
	my @lines = map { [split] } split /\n/, $node->read_file("pgbench_log.$writers[1]");
	my @times = sort { $a <=> $b } map { ($_->[2] - $_->[-1]) / 1000 } @lines;
	return @times;
}

sub steady ($)
{
	my $retained = scaled(50_000_000);
	my $rig = Bench::Rig->new(
		initdb => ['--data-checksums'],
		settings => { log_autovacuum_min_duration => 0 },
		options => { batch_size => 100 });
	$rig->sql(emits(100_000)) for 1 .. $retained / 100_000;
	$rig->node->drain;
	$rig->sql($_) for 'VACUUM ANALYZE', 'CHECKPOINT';

	my $newest = sub { $rig->sql('SELECT max(sequence) FROM outbox.event') };
	my ($size, $wal, $first, $log) =
	  (gigabytes($rig), $rig->wal_bytes, $newest->(), length $rig->node->log_text);
	my @emits = steady_load($rig, $retained, scaled(600));
	my @vacuums =
	  $rig->node->log_text($log) =~ /vacuum of table "[^"]*outbox\.event".*?elapsed: ([\d.]+)/sg;
	my @figures = (
		'GB at first' => $size,
		'GB after 10 minutes' => gigabytes($rig),
		'WAL bytes/event' => ($rig->wal_bytes - $wal) / ($newest->() - $first),
		autovacuums => scalar @vacuums,
		'longest autovacuum s' => max(0, @vacuums),
		'emit p50 ms' => median(@emits),
		'emit p99 ms' => $emits[ 0.99 * @emits ]);

	return (
		@figures,
		'then all expire, events/s' => $retained / timed(sub { expire_all($rig) }),
		'VACUUM s' => timed(sub { $rig->sql('VACUUM outbox.event') }),
		'GB after VACUUM' => gigabytes($rig),
		'VACUUM FULL s' => timed(sub { $rig->sql('VACUUM FULL outbox.event') }),
		'GB after VACUUM FULL' => gigabytes($rig));
}

our @CASES = (
	{
		name => 'life',
		about => 'WAL for an event, from its emit to its removal and vacuum',
		targets => ['WAL bytes <= 1250'],
		run => \&life
	},
	{
		name => 'steady',
		about => '50 million retained events, with 10,200 more a second for 10 minutes',
		run => \&steady
	});

1;
