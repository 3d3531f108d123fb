# Which events outbox_replay and since choose.
use Outbox::Test;

my $node = Outbox::Cluster->new;

sub arrivals ($hook, $path = undef)
{
	$node->drain;
	return join ' ', map { $_->data } $hook->accepted($path);
}

sub emitted_at ($n)
{
	return $node->sql("SELECT emitted_at FROM outbox.event WHERE payload = '$n'");
}

# One at a time: in one statement, two can have the same microsecond.
$node->sql("SELECT outbox_emit('test', 7, '$_')") for 1 .. 9;

scenario $node, 'since' => sub ($hook) {
	$node->subscribe('all', $hook->url('/all'), since => '-infinity');
	$node->subscribe('some', $hook->url('/some'), since => emitted_at(7));
	$node->subscribe('none', $hook->url('/none'), since => 'infinity');
	$node->subscribe('odd', $hook->url('/odd'), since => '-infinity', filter => '$ % 2 == 1');
	$node->subscribe('other', $hook->url('/other'), since => '-infinity', topics => '{other}');
	is(arrivals($hook, '/all'), '1 2 3 4 5 6 7 8 9', '-infinity sends all that is retained');
	is(arrivals($hook, '/some'), '7 8 9', 'a time includes the event of that microsecond');
	is(arrivals($hook, '/odd'), '1 3 5 7 9', 'the filter applies');
	is($hook->requests('/none') + $hook->requests('/other'), 0, 'and so do the topics');

	$node->subscribe('all', $hook->url('/all'), since => '-infinity', or_replace => 'true');
	is(arrivals($hook, '/all'), '1 2 3 4 5 6 7 8 9', 'a migration that runs again sends nothing');
};

scenario $node, 'a range of time' => sub ($hook) {
	$node->subscribe('s', $hook->url('/s'));
	$node->subscribe('bystander', $hook->url('/bystander'));
	is($node->sql("SELECT outbox_replay('s', \$1, \$2)", emitted_at(3), emitted_at(5)),
		3, 'is counted');
	is(arrivals($hook), '3 4 5', 'has both its ends, and goes to one subscriber');
	is( join("\n", map { $_->{headers}{'webhook-id'} } $hook->accepted),
		$node->sql(
			"SELECT id FROM outbox.event WHERE payload BETWEEN '3' AND '5' ORDER BY sequence"),
		'with the ids of the events');
	is($node->sql("SELECT outbox_replay('s', now())"), 0, 'and may be empty');
	is($node->sqlstate("SELECT outbox_replay('s', now(), 'yesterday')"),
		'22023', 'but not backward');
};

scenario $node, 'an entity, in any type' => sub ($hook) {
	my $uuid = $node->sql('SELECT gen_random_uuid()');
	$node->emit($uuid, 'u');
	$node->subscribe('s', $hook->url);
	my %counts = ('7' => 9, "'7'" => 9, '7::bigint' => 9, "'$uuid'::uuid" => 1, "'none'" => 0);
	is($node->sql("SELECT outbox_replay('s', '-infinity', entity => $_)"),
		$counts{$_}, "as $_" =~ s/$uuid/.../r)
	  for sort keys %counts;
	is($node->sql("SELECT outbox_replay('s', \$1, entity => \$2)", emitted_at(9), 7),
		1, 'a parameter');
	$node->drain;
	is($hook->accepted, 29, 'each is sent');
};

scenario $node, 'dead and discarded events' => sub ($hook) {
	$node->subscribe('s', $hook->url, max_attempts => 1, topics => '{late}');
	$hook->answer(400);
	my ($id) = map { $node->emit('a', $_, 'late') } qw(discarded dead);
	$node->drain;
	$node->sql("SELECT outbox_discard('s', '$id')");
	$hook->answer(200);
	$node->sql("SELECT outbox_replay('s', '-infinity')");
	is(arrivals($hook), 'discarded dead', 'are replayed');
	is($node->sql("SELECT DISTINCT state FROM outbox_trace(entity => 'a')"),
		'delivered', 'and dead no more');
};

scenario $node, 'more than a chunk or a digest holds' => sub ($hook) {
	$node->emit_many(20_000, 'i % 1000', 'many');
	$node->becomes('SELECT count(*) >= 4 FROM outbox.digest', 't', 'the log is digested');
	$node->subscribe('s', $hook->url, topics => '{many}', batch_size => 1000, since => '-infinity');
	$node->drain;
	is($hook->events, 20_000, 'all arrive');
	is($hook->repeats, 0, 'once');
	$hook->in_order('in order');
	is($node->sql("SELECT outbox_replay('s', '-infinity', entity => 881)"),
		20, 'an entity is found');
};

done_testing;
