# A relay hears of a reload that comes just as it starts, and of no change that was not reloaded.
use Outbox::Test;
use Outbox::Faults qw(start_with_faults);

my $node = Outbox::Cluster->new(start => 0, settings => { autovacuum => 'off' });
start_with_faults($node);
$node->sql('CREATE EXTENSION outbox; SET synchronous_commit = local');

my $RELAYS = q(FROM pg_stat_activity WHERE backend_type = 'outbox relay');

sub end_relays ()
{
	$node->configure('outbox.enabled' => 'off');
	wait_until('the relays to leave', sub { !$node->sql("SELECT 1 $RELAYS") });
	return;
}

# Reloads while the next relay is forked, but has yet to run any code of the server's.
sub reload_during_start (%settings)
{
	my $held = $node->dir . '/fork_held';

	# A relay that was still starting is not seen to leave, and stays in place of a new one.
	until (-e $held)
	{
		end_relays();
		$node->append_file('hold_fork', '');
		$node->configure('outbox.enabled' => 'on');
		wait_until('a relay to be forked', sub { -e $held || $node->sql("SELECT 1 $RELAYS") });
	}
	$node->configure(%settings);
	$node->emit('a', 1);
	unlink $held;
	return;
}

scenario $node, 'a synchronous standby is named' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	reload_during_start(synchronous_standby_names => '*');
	$node->becomes('SELECT last_error FROM outbox.status', qr/standby/, 'the relay waits for it');
	is(scalar $hook->requests, 0, 'and sends nothing');
	$node->configure(synchronous_standby_names => '');
	$hook->wait_for(1);
};

scenario $node, 'outbox is turned off' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	reload_during_start('outbox.enabled' => 'off');
	pause(1);
	is(scalar $hook->requests, 0, 'nothing is sent');
	$node->configure('outbox.enabled' => 'on');
	$hook->wait_for(1);
};

scenario $node, 'the file is changed, and not reloaded' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	$node->append_settings('outbox.enabled' => 'off');
	$node->sql('SELECT pg_terminate_backend($1, 60000)', $node->relay_pid);
	$node->emit('a', 1);
	$node->drain;
	is_deeply($hook->data, [1], 'a new relay keeps the settings that are in force');
};

done_testing;
