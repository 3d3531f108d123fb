# Copies that are used before they are activated, or made at an awkward moment.
use Outbox::Test;

use Outbox::Backlog;

my $node = Outbox::Cluster->new(settings => { max_worker_processes => 16 });
my $backlog = Outbox::Backlog->new($node->db);
my $hook = $backlog->hook;
my $is_read =
  'SELECT read_to >= (SELECT max(sequence) FROM outbox.event) FROM outbox.cursor WHERE origin = outbox.origin()';

sub restore ($name, @options)
{
	return $node->run(qw(pg_restore --exit-on-error -d), $name, @options);
}

sub copy_of ($source, $name)
{
	$node->run(qw(pg_dump -Fc -f), $name, $source);
	$node->sql("CREATE DATABASE $name");
	restore($name, $name);
	return $node->session($name);
}

$node->run(qw(pg_dump -Fc -f dump postgres));

subtest 'a subscriber made in the copy' => sub {
	my $db = copy_of(qw(postgres staging));
	$db->subscribe('new', $hook->url('/new'), since => '-infinity');
	$db->subscribe('s', $hook->url, retry_schedule => '{50ms}', or_replace => 1);
	$db->emit('a', 'staging');
	$db->drain('new');
	is_deeply($hook->data('/new'), ['staging'], 'is live, and gets none of the restored events');
	is($db->sql(q(SELECT state FROM outbox.status WHERE subscriber = 's')),
		'restored', 'a migration activates nobody');

	my $again = copy_of(qw(staging again));
	is($again->sql('SELECT DISTINCT state FROM outbox.status'),
		'restored', 'in a copy of the copy both are quiet');
	$again->emit('a', 'again');
	is($again->sql(q(SELECT outbox_activate('new'))), 1, 'one is activated by name');
	$again->drain('new');
	is_deeply($hook->data('/new'), [qw(staging again)], 'and carries on');
	is($again->sql(q(SELECT state FROM outbox.status WHERE subscriber = 's')), 'restored', 'alone');

	$again->sql(q(SELECT outbox_unsubscribe('new'), outbox_activate('s')));
	$backlog->is_delivered($again, qw(staging again));
	$db->sql(q(SELECT outbox_unsubscribe('new')));
};

subtest 'a copy of an activated copy' => sub {
	copy_of(qw(postgres first))->sql('SELECT outbox_activate()');
	my $db = copy_of(qw(first second));
	$backlog->is_kept($db, 'restored');
	$db->sql('SELECT outbox_activate()');
	$backlog->is_delivered($db);
};

subtest 'a dump restored into its own truncated database' => sub {
	my $db = $node->session('first');
	$node->run(qw(pg_dump -Fc -f own first));
	$db->sql(
		$db->sql(
			q(SELECT 'TRUNCATE ' || string_agg('outbox.' || tablename, ', ') FROM pg_tables WHERE schemaname = 'outbox')
		));
	restore(qw(first --data-only own));
	$backlog->is_kept($db, 'restored');
	$db->sql('SELECT outbox_activate()');
	$backlog->is_delivered($db);
};

subtest 'changes that the relay had yet to apply' => sub {
	my $db = copy_of(qw(postgres busy));
	$db->sql('SELECT outbox_activate()');

	# The relay routes past an event that is meant for a subscriber which it cannot see yet.
	my $subscribing = $node->begin('busy');
	$subscribing->subscribe('joining', $hook->url('/joining'));
	$db->emit('a', 'before the commit');
	$db->becomes($is_read, 't', 'the relay reads on');

	$node->configure('outbox.enabled' => 'off');
	$node->becomes(q(SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'outbox relay'),
		0, 'and is stopped');
	$subscribing->sql('COMMIT');
	$db->emit('a', 'after the commit');
	$db->sql(q(SELECT outbox_replay('s', '-infinity', entity => 'done')));
	$db->sql(
		q(SELECT outbox_skip('s', id) FROM outbox.event WHERE payload = '"before the commit"'));
	$db->sql(
		q(SELECT outbox_discard('s', id) FROM outbox.event WHERE payload = '"before the commit"'));
	$db->sql('DELETE FROM outbox.event WHERE id = $1', $db->emit('a', 'erased'));

	my %copies = map { $_ => copy_of('busy', $_) } qw(unread read);
	$_->disconnect for $db, $subscribing;
	$node->sql('DROP DATABASE busy');
	$copies{unread}->sql(q(SELECT outbox_pause('joining'), outbox_activate()));
	$node->configure('outbox.enabled' => 'on');
	$copies{read}
	  ->sql(q(SELECT outbox_emit('test', 'a', '0') FROM (SELECT outbox_pause('joining')) p));
	$copies{read}->becomes($is_read, 't', 'the relay of one copy reads it before it is activated');
	$copies{read}->sql(q(DELETE FROM outbox.event WHERE payload = '0'; SELECT outbox_activate()));

	for my $name (sort keys %copies)
	{
		$copies{$name}->sql(q(SELECT outbox_resume('joining')));
		$copies{$name}->drain('joining');
		is_deeply(
			$hook->data('/joining'),
			[ 'before the commit', 'after the commit' ],
			"$name: the new subscriber has its events");
		$copies{$name}->sql(q(SELECT outbox_unsubscribe('joining')));
		$backlog->is_delivered($copies{$name}, 'done', 'after the commit');
	}
};

subtest 'half restored' => sub {
	my @data = grep { /TABLE DATA|SEQUENCE SET/ } split /^/, $node->run(qw(pg_restore --list dump));
	$node->append_file('events', join '', grep { /DATA outbox event / } @data);
	$node->append_file('rest', join '', grep { !/DATA outbox event / } @data);

	$node->configure('outbox.retention' => 0);
	$node->sql('CREATE DATABASE half');
	my $db = $node->session('half');
	$db->sql('CREATE EXTENSION outbox');
	$db->subscribe('new', $hook->url('/new'));
	$db->becomes('SELECT count(*) FROM outbox.change', 0, 'a relay runs');

	restore(qw(half -L events dump));
	$db->emit('a', 'meanwhile');
	$db->drain;
	is_deeply($hook->data('/new'), ['meanwhile'],
		'an emit works, and the restored events are not sent');
	$db->becomes(q(SELECT count(*) FROM outbox.event WHERE entity = 'a'), 0, 'housekeeping runs');
	is($db->sql('SELECT count(*) FROM outbox.event'), 7, 'and leaves them');

	restore(qw(half -L rest dump));
	$backlog->is_kept($db, 'restored');
	$db->sql(q(SELECT outbox_unsubscribe('new'), outbox_activate()));
	$backlog->is_delivered($db);
};

done_testing;
