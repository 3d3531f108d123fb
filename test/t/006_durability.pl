# A commit with synchronous_commit = off is on disk before its event is sent.
use Outbox::Test;

# Left alone, this server takes many seconds to write such a commit.
my $node = Outbox::Cluster->new(
	settings => {
		wal_writer_delay => '10s',
		bgwriter_delay => '10s',
		wal_level => 'minimal',
		max_wal_senders => 0,
		autovacuum => 'off'
	});
$node->sql('CREATE TABLE orders (id int)');

my $hook = Outbox::Receiver->new;
$node->subscribe('s', $hook->url);
my $orders = 0;

# Places an order and commits it without waiting for the disk.  With $seen_open, the relay has
# come across the event before then.
sub place_order ($seen_open)
{
	my $writer = $node->begin;
	$writer->sql('SET LOCAL synchronous_commit = off');
	$writer->sql('INSERT INTO orders VALUES ($1)', ++$orders);
	$writer->emit("order-$orders", $orders);
	if ($seen_open)
	{
		$node->emit("marker-$orders", 'marker');
		wait_until(
			'the marker',
			sub {
				grep { $_->entity eq "marker-$orders" } $hook->requests;
			});
	}
	my $before_commit = $writer->sql('SELECT pg_current_wal_insert_lsn()');
	$writer->sql('COMMIT');
	wait_until(
		'the order',
		sub {
			grep { $_->entity eq "order-$orders" } $hook->requests;
		});
	return $before_commit;
}

for my $seen_open (0, 1)
{
	my $case = $seen_open ? 'an event first seen open' : 'an event first seen committed';

	my @unflushed =
	  grep { $node->sql('SELECT pg_current_wal_flush_lsn() <= $1', place_order($seen_open)) eq 't' }
	  1 .. 10;
	is("@unflushed", '', "$case arrives only after its commit is flushed");

	place_order($seen_open) for 1 .. 3;
	$node->restart('immediate');
	is($node->sql('SELECT max(id) FROM orders'),
		$orders, 'and a crash then does not lose the order');
}

# A later write to the page lets PostgreSQL set the hint bit before the commit is flushed.
$node->drain;
$node->crash_with_unwritten_wal(
	sub {
		my ($gate, $writer, $neighbour) = map { $node->begin } 1 .. 3;
		$gate->sql('LOCK TABLE outbox.subscriber');

		# The relay flushes its last save within this time.
		pause(0.5);
		$writer->sql(
			"SET LOCAL synchronous_commit = off; SELECT outbox_emit('test', 'shared', '0'); COMMIT"
		);
		$neighbour->emit('neighbour', 0);
		$gate->sql('ROLLBACK');
		wait_until(
			'the event',
			sub {
				grep { $_->entity eq 'shared' } $hook->requests;
			});
	});
is($node->sql(q(SELECT count(*) FROM outbox.event WHERE entity = 'shared')),
	1, 'an event that shares its page with a later write survives a crash once it is sent');

# Frozen rows have transaction ids that the commit log may have forgotten.
$node->configure('outbox.enabled' => 'off');
$node->emit('a', 'frozen');
$node->sql('VACUUM FREEZE outbox.event');
$node->configure('outbox.enabled' => 'on');
$node->drain;
is($hook->data->[-1], 'frozen', 'a frozen event is sent');

# After a switch the insert position lies past the new page's header, which cannot be flushed.
$node->sql("SELECT outbox_pause('s')");
$node->emit('a', 'boundary');
$node->sql("SELECT outbox_resume('s')");
for (1 .. 3)
{
	$node->emit('a', 'boundary');
	$node->sql('SELECT pg_switch_wal()');
}
$node->drain;
is(scalar(grep { $_ eq 'boundary' } @{ $hook->data }), 4, 'the end of a WAL page is no obstacle');

done_testing;
