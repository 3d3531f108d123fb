# Whether speed and memory hold beside open transactions, failures and lulls.
package Bench::Troubles;

use strict;
use warnings;
use experimental 'signatures';

use Bench::Report qw(median);
use Bench::Rig qw($ORDER scaled timed);
use Bench::Usage qw(relay_megabytes);
use Outbox::Wait qw(pause);

my @RECOVERY = ('p99 ms <= 100', 'recovery/drain >= 0.33');

# With fsync off, as in the case latency.
sub new_rig () { return Bench::Rig->new(settings => { fsync => 'off' }) }
sub drain ($rig) { return $rig->drain(scaled(100_000), scaled(10_000)) }

sub recovery ($drain, $rate)
{
	return (
		'drain events/s' => $drain,
		'recovery events/s' => $rate,
		'recovery/drain' => $rate / $drain);
}

# A tenth is less than single samples differ by, so take the median of a few.
sub typical ($rig)
{
	my @samples = map { +{ 'events/s' => drain($rig), $rig->latency } } 1 .. 5;
	my %median;
	for my $figure (keys %{ $samples[0] })
	{
		$median{$figure} = median(map { $_->{$figure} } @samples);
	}
	return %median;
}

sub snapshot ($)
{
	my $rig = new_rig();
	my $holder = $rig->node->session;
	$holder->sql($_) for 'BEGIN ISOLATION LEVEL REPEATABLE READ', 'SELECT 1';

	my %start = typical($rig);
	$rig->sink->expect($rig->traffic(qw(-R 2000 -c 4 -T), scaled(300)));
	my %end = typical($rig);
	return map {
		(   "$_, start" => $start{$_},
			"$_, end" => $end{$_},
			"$_, end/start" => $end{$_} / $start{$_})
	} sort keys %start;
}

# As many healthy entities are mixed in, or the relay would slow down before it had tried them all.
sub failing ($)
{
	my $rig = new_rig();
	my $count = scaled(100_000);
	my $drain = drain($rig);
	$rig->sink->ask('refuse 2 500');
	my $mixed = $rig->drain(2 * $count, 2 * $count, due => $count);
	my @latency = $rig->latency;
	my $failing = $rig->sql('SELECT failing FROM outbox.status');
	my $heal = sub {
		$rig->sink->ask('refuse 0 0');
		$rig->sql("SELECT outbox_retry('s0')");
	};
	return (
		'failing entities' => $failing,
		'healthy events/s among them' => $mixed,
		@latency, recovery($drain, $rig->rate($count, $heal)));
}

sub uncommitted ($)
{
	my $rig = new_rig();
	my $count = scaled(1_000_000);
	my $drain = drain($rig);
	my $session = $rig->stage($count, $count, analyze => 0);
	return ($rig->latency, recovery($drain, $rig->rate($count, sub { $session->sql('COMMIT') })));
}

# The receiver takes 20 ms, so the deep entity's events stay.
sub deep ($)
{
	my $rig = Bench::Rig->new(settings => { fsync => 'off' }, delay_ms => 20);
	my $other = sub ($entity) {
		my $id = $rig->sql('SELECT ' . $rig->emit($entity, $ORDER));
		my $state = "SELECT state FROM outbox_trace('$id'::uuid)";
		timed(sub { pause(0.05) while $rig->sql($state) ne 'delivered' });
	};
	$rig->sql($rig->events(1, scaled(1_000_000), 1));
	return ('s, first' => $other->(1), 's, next' => $other->(2));
}

# Each event finds that the last relay has left.
sub idle ($)
{
	my $rig = new_rig();
	my $relays = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'outbox relay'";
	for my $n (0 .. 4)
	{
		pause(0.5) while $rig->sql($relays);
		$rig->sql('SELECT ' . $rig->emit_marked(1, $n));
		$rig->sink->expect($n + 1);
	}
	return ('p50 ms' => $rig->sink->ask('latency')->{p50});
}

# The relay's memory while $count events pile up behind a receiver that answers $status.
sub pile_up ($status, $count, $entities)
{
	my $rig = new_rig();
	$rig->sink->ask("refuse 1 $status");
	my $megabytes =
	  relay_megabytes($rig->node, sub { $rig->fill($count, $entities); pause(scaled(20)) });
	return ('relay MB' => $megabytes, 'requests refused' => $rig->sink->ask->{requests});
}

our @CASES = (
	{
		name => 'snapshot',
		about => 'A snapshot held for 5 minutes, under 2,000 events a second',
		targets =>
		  [ 'events/s, end/start >= 0.9', 'p50 ms, end/start <= 1.1', 'p99 ms, end/start <= 1.1' ],
		run => \&snapshot
	},
	{
		name => 'failing',
		about => 'Healthy entities beside 100,000 failing ones, which then recover',
		targets => \@RECOVERY,
		run => \&failing
	},
	{
		name => 'uncommitted',
		about => 'Healthy entities beside a million uncommitted events, which then commit',
		targets => \@RECOVERY,
		run => \&uncommitted
	},
	{
		name => 'deep',
		about => 'Other entities, just after a million events of one',
		run => \&deep
	},
	{
		name => 'idle',
		about => 'From the emit to the receiver, when no relay is running',
		run => \&idle
	},
	{
		name => 'memory_down',
		about => '5 million events behind a receiver that is down',
		targets => ['relay MB <= 64'],
		run => sub ($) { pile_up(503, scaled(5_000_000), scaled(5_000_000)) }
	},
	{
		name => 'memory_entity',
		about => 'A million events behind one failing entity',
		targets => ['relay MB <= 64'],
		run => sub ($) { pile_up(500, scaled(1_000_000), 1) }
	});

1;
