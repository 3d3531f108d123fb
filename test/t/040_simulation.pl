# The relay, in simulated time.  See test/simulation/simulation.h.
use Outbox::Test;

use Cwd qw(abs_path);
use List::Util qw(min);

my $SEEDS_AT_ONCE = 250;
my ($first, $last) = ($ENV{SEEDS} // '1-500') =~ /^(\d+)(?:-(\d+))?$/
  or BAIL_OUT('SEEDS is a number, or a range such as 1-100000');
$last //= $first;

my $node = Outbox::Cluster->new(extension => 0, settings => { shared_preload_libraries => '' });

# It is built where the server can read it, and not with the compiler or flags that the server
# was configured for, which conda-forge's does not bring along.
delete local @ENV{qw(MAKEFLAGS MAKELEVEL MFLAGS)};
my @make = (qw(make -s -j2 CC=cc), 'CFLAGS=-g -O2 -Wall -fno-strict-aliasing -fwrapv $(COPT)');
system(@make, '-C', $node->dir, '-f', abs_path('test/simulation/Makefile')) == 0
  or die 'could not build the simulation';
my $module = $node->dir . '/simulation';
$node->sql("CREATE FUNCTION $_ LANGUAGE c STRICT AS '$module'")
  for 'rangesets(bigint) RETURNS bool', 'mayhem(bigint) RETURNS text',
  'scenarios() RETURNS text', 'scenario(text) RETURNS text',
  'troubles() RETURNS text', 'isolation(text, bigint) RETURNS text';

# The simulation raises an error when a check fails.
sub passes ($name, $query)
{
	my $figures = eval { $node->sql($query) };
	ok(defined $figures, $name) ? note $figures : diag $@;
	return;
}

passes('range sets agree with a bitmap',
	'SELECT count(rangesets(i)) FROM generate_series(1, 500) i');

passes(tr/_/ /r, "SELECT scenario('$_')") for split ' ', $node->sql('SELECT scenarios()');

# With seeds 1 and 3, the relay's speed limits the healthy subscriber.  With 3 and 4, it has a filter.
for my $trouble (split ' ', $node->sql('SELECT troubles()'))
{
	passes('a healthy subscriber beside ' . ($trouble =~ tr/_/ /r) . ", seed $_",
		"SELECT isolation('$trouble', $_)")
	  for 1, $trouble =~ /mix/ ? (2 .. 4) : $trouble =~ /filters/ ? 4 : ();
}

for (my $from = $first; $from <= $last; $from += $SEEDS_AT_ONCE)
{
	my $to = min($last, $from + $SEEDS_AT_ONCE - 1);
	passes(
		"seeds $from to $to keep the promises",
		"SELECT format('%s events, %s requests, %s rows parked', sum(n[1]), sum(n[2]), sum(n[3]))
		 FROM (SELECT mayhem(seed)::bigint[] FROM generate_series($from, $to) seed OFFSET 0) runs (n)");
}

done_testing;
