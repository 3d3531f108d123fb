# A subscriber in trouble keeps only its own events, and a change to one stops no expiry.
use Outbox::Test;

my $node = Outbox::Cluster->new(settings => { 'outbox.retention' => 0 });
my $KEPT = 'SELECT topic, count(*) FROM outbox.event GROUP BY 1 ORDER BY 1';

scenario $node, 'subscribers that are stopped' => sub ($hook) {
	my $closed = Outbox::Receiver->new->stop;
	$node->subscribe($_, $hook->url("/$_"), topics => "{$_}") for qw(gone paused);
	$node->subscribe('down', $closed->url, topics => '{down}');
	$node->subscribe(
		'filtered', $hook->url('/filtered'),
		topics => '{other}',
		filter => '$ % 1000 == 4');
	$node->sql("SELECT outbox_pause('paused'), outbox_pause('filtered')");
	$hook->answer(410);
	$node->sql(<<~'SQL');
		SELECT count(outbox_emit(coalesce(('{gone,paused,down}'::text[])[i % 1000], 'other'), i, to_jsonb(i)))
		FROM generate_series(1, 40000) i
		SQL
	$node->becomes($KEPT, "down|40\ngone|40\nother|40\npaused|40", 'keep 40 each of 40,000 events');
	$node->becomes(
		'SELECT state, backlog FROM outbox.status',
		"backing_off|40\npaused|40\ndisabled|40\npaused|40",
		'which are their backlogs');

	$hook->answer(200);
	$closed->start;
	$node->sql('SELECT outbox_resume(name) FROM outbox.subscriber');
	$node->drain;
	is($hook->events("/$_"), 40, "$_ gets them later") for qw(gone paused filtered);
	is($closed->events, 40, 'down gets them later');
	$node->becomes($KEPT, '', 'and then they expire too');
};

scenario $node, 'open transactions that change subscribers' => sub ($hook) {
	my @changes = (
		"UPDATE outbox.subscriber SET max_in_flight = 9 WHERE name = 's0'",
		"UPDATE outbox.subscriber SET topics = '{other}' WHERE name = 's1'",
		"SELECT outbox_unsubscribe('s2')",
		"SELECT outbox_retry('s3')",
		"SELECT outbox_subscribe('new', '" . $hook->url('/new') . "', '{other}')");
	$node->subscribe("s$_", $hook->url("/s$_")) for 0 .. 3;
	my @open = map { $node->begin } @changes;
	$open[$_]->sql($changes[$_]) for keys @changes;
	$node->emit_many(50, 'i');
	$node->becomes($KEPT, '', 'expiry goes on');
	is($hook->events, 200, 'after delivery by the old options');
	$_->sql('COMMIT') for @open;
};

scenario $node, 'a change that is always open in one session or the other' => sub ($hook) {
	my @sessions = map { $node->begin } 0, 1;
	my $turn = 0;
	$node->subscribe("s$_", $hook->url("/s$_")) for 0, 1;
	my $change = sub {
		$turn = 1 - $turn;
		$sessions[$turn]->sql($_)
		  for 'COMMIT', 'BEGIN',
		  "UPDATE outbox.subscriber SET max_in_flight = 9 WHERE name = 's$turn'";
	};
	$change->();
	$node->emit_many(50, 'i');
	wait_until('the events to expire', sub { $change->(); $node->sql($KEPT) eq '' });
	is($hook->events, 100, 'events are delivered, and expire');
	$_->sql('COMMIT') for @sessions;
};

scenario $node, 'a dead letter that is retried just as its subscriber goes' => sub ($hook) {
	$hook->answer(400);
	$node->subscribe('s', $hook->url, max_attempts => 1);
	$node->emit('a', 1);
	$node->becomes('SELECT dead FROM outbox.status', 1, 'is dead');
	$node->becomes('SELECT lower(unswept) > read_to FROM outbox.cursor', 't', 'is passed over');
	$node->sql("SELECT outbox_retry('s'), outbox_unsubscribe('s')");
	$node->becomes($KEPT, '', 'and then expires');
};

# The lock stops the relay just as it asks which events are needed, and the discard makes it ask.
scenario $node, 'a dead letter that is retried just as it is looked at' => sub ($hook) {
	$hook->answer(400);
	$node->subscribe('s', $hook->url, max_attempts => 1);
	my ($retried, $discarded) = map { $node->emit($_, $_) } 1, 2;
	$node->becomes('SELECT dead FROM outbox.status', 2, 'is dead');
	$node->becomes('SELECT lower(unswept) > read_to FROM outbox.cursor', 't', 'is passed over');
	$hook->answer(200);

	my $db = $node->begin;
	$db->sql('LOCK outbox.parked');
	$node->sql("SELECT outbox_discard('s', '$discarded')");
	$db->sql(<<~"SQL");
		DO \$\$ BEGIN
		    WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'outbox.parked'::regclass AND NOT granted) LOOP
		        PERFORM pg_sleep(0.001);
		    END LOOP;
		END \$\$;
		SELECT outbox_retry('s', '$retried');
		COMMIT
		SQL
	$node->drain;
	is_deeply($hook->data, [1], 'and is delivered');
};

done_testing;
