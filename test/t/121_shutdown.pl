# Nothing that the relay may be waiting for holds up a fast shutdown.  Each wait here is for five
# minutes or for ever, and pg_ctl fails after one.
use Outbox::Test;

use Outbox::Faults qw(start_with_faults);

my $node = Outbox::Cluster->new(start => 0);
start_with_faults($node);
$node->sql('CREATE EXTENSION outbox');

sub restart ()
{
	$node->stop;
	return start_with_faults($node);
}

sub lookups () { return length $node->read_file('lookups') }

# Restarts in the middle of deliveries to a responsive subscriber.
sub restart_while_sending ($hook, $before_restart = sub { })
{
	$hook->answer({ delay => 0.02 });
	$node->subscribe('healthy', $hook->url, topics => '{healthy}');
	$node->emit_many(200, 'i % 5', 'healthy');
	$hook->wait_for(20);
	$before_restart->();
	restart();
	$hook->answer(200);
	$node->drain('healthy');
	is($hook->events, 200, 'the responsive subscriber gets every event');
	is($hook->requests, 200, 'once');
	return;
}

scenario $node, 'a receiver that hangs' => sub ($hook) {
	my $hanging = Outbox::Receiver->new(answer => { hold => 1 });
	$node->subscribe('hanging', $hanging->url, topics => '{test}', timeout => '5min');
	$node->emit('a', 1);
	$hanging->wait_for_requests(1);
	$hanging->answer(200);
	restart_while_sending($hook);
	$node->drain;
	is_deeply($hanging->data, [1], 'the unanswered event is sent again');
};

# faults.c keeps this name from any resolver.
scenario $node, 'a name look-up that hangs' => sub ($hook) {
	$node->subscribe('lost', 'http://hangs.invalid/', topics => '{test}', timeout => '100ms');
	$node->emit('a', 1);
	$node->becomes('SELECT last_error FROM outbox.status', qr/time/i, 'times out');
	wait_until('another look-up', sub { lookups() >= 2 });

	$node->sql(q(UPDATE outbox.subscriber SET timeout = '5min'));
	restart_while_sending($hook);
	my $before = lookups();
	restart();
	wait_until('a look-up', sub { lookups() > $before });

	$node->sql(q(SELECT outbox_unsubscribe('lost')));
	$node->emit('a', 'after', 'healthy');
	$hook->wait_for(201);
	pass('nor does giving the look-up up stall the relay');
};

scenario $node, 'a missing synchronous standby' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	$node->emit('a', 1);
	$node->drain;
	$node->configure(synchronous_standby_names => 'missing', synchronous_commit => 'local');
	$node->emit('a', 2);
	pause(0.3);
	restart();
	pause(0.3);
	is_deeply($hook->data, [1], 'nothing is sent that it lacks, before or after');
	$node->configure(synchronous_standby_names => '');
	$node->drain;
	is_deeply([ map { $_->data } $hook->requests ], [ 1, 2 ], 'and nothing is repeated');
};

scenario $node, 'locks of prepared transactions' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	$node->emit('a', 1);
	$node->drain;
	$node->sql('CREATE DATABASE locked');
	$node->sql(q(BEGIN; ALTER DATABASE locked RENAME TO renamed; PREPARE TRANSACTION 'database'));
	$node->sql(q(BEGIN; LOCK outbox.event; PREPARE TRANSACTION 'table'));
	restart();
	$node->becomes(q(SELECT count(*) FROM pg_locks WHERE NOT granted AND locktype = 'object'),
		1, 'a relay waits to connect');
	restart();
	$node->sql("ROLLBACK PREPARED '$_'") for qw(database table);
	$node->emit('a', 2);
	$node->drain;
	is_deeply([ map { $_->data } $hook->requests ], [ 1, 2 ], 'delivery carries on');
};

unlike($node->log_text, qr/outbox launcher: FATAL/, 'the launcher leaves quietly');

done_testing;
