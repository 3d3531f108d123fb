# What a filter matches, and that a broken one holds its own events and nobody else's.
use Outbox::Test;

my $node = Outbox::Cluster->new;

scenario $node, 'matching' => sub ($hook) {
	my @payloads = (
		'{"total": 500, "paid": true, "tags": ["a", "b"]}',
		'{"total": 5, "paid": false, "tags": []}',
		'{"total": "500"}',
		'{"total": null}',
		'{}', '"text"', 'null');
	my %matches = (
		'$.total > 100' => '0',
		'$ ? (@.total > 100)' => '0',
		'strict $.total > 100' => '0',
		'strict $ ? (@.total > 100)' => '0',
		'$.total ? (@ < 100)' => '1',
		'$.total > 100 || $.paid == false' => '0 1',
		'$.paid' => '0',
		'$.paid ? (@ == false)' => '1',
		'$.tags[*] == "b"' => '0',
		'exists($.total)' => '0 1 2 3',
		'$.total.double() / 0 > 1' => '',
		'$ like_regex "^te"' => '5');
	my @filters = sort keys %matches;
	$node->subscribe($_, $hook->url("/$_"), filter => $filters[$_]) for keys @filters;
	$node->sql("SELECT outbox_emit('t', \$1, \$2)", $_, $payloads[$_]) for keys @payloads;
	$node->drain;
	is( join(' ', sort map { $_->{entity} } $hook->events("/$_")),
		$matches{ $filters[$_] },
		$filters[$_]) for keys @filters;
};

scenario $node, 'a new filter' => sub ($hook) {
	$node->subscribe('s', $hook->url, retry_schedule => '{1h}');
	$hook->answer(sub ($r) { $r->data == 1 ? 400 : 200 });
	$node->emit_many(3, "'a'");
	$node->becomes('SELECT failing FROM outbox.status', 1, 'an event fails');
	$node->sql(q{UPDATE outbox.subscriber SET filter = '$ > 2'});
	$node->drain;
	is_deeply($hook->data, [3], 'applies to it, and to those behind it');
};

my %broken = (
	raises =>
	  [ '"2027-01-01".datetime("yyyy-mm-dd-yyyy-nonsense TZ") > $.n', qr/filter raised an error/ ],
	'is slow' =>
	  [ '$' . ' ? (exists($.list[*]' x 8 . ' ? (@ < 0)' . '))' x 8, qr/filter took too long/ ]);

for my $fault (sort keys %broken)
{
	scenario $node, "a filter that $fault" => sub ($hook) {
		my ($filter, $error) = @{ $broken{$fault} };
		$node->subscribe('broken', $hook->url('/broken'), filter => $filter, max_attempts => 1);
		$node->subscribe('well', $hook->url('/well'));
		my $relay = $node->relay_pid;
		$node->sql(
			q{SELECT outbox_emit('t', $1, jsonb_build_object('n', i, 'list', array_fill(1, '{50}')))
			  FROM generate_series(1, 3) i}, $fault);
		$node->drain('well');
		is($hook->events('/well'), 3, 'disturbs no other subscriber');

		my $status = "FROM outbox.status WHERE subscriber = 'broken'";
		$node->becomes("SELECT last_error $status", $error, 'shows in outbox.status');
		is($node->sql("SELECT backlog, dead $status"), '3|0', 'holds its events');
		$node->becomes("SELECT state $status", 'backing_off', 'is tried at a slow rate');
		like(
			$node->sql(
				"SELECT state FROM outbox_trace(entity => '$fault') WHERE subscriber = 'broken'"),
			qr/\A(pending|retrying)\npending\npending\z/,
			'and outbox_trace still answers');

		$node->sql(q{UPDATE outbox.subscriber SET filter = '$.n > 1' WHERE name = 'broken'});
		$node->drain;
		is_deeply([ map { $_->{n} } @{ $hook->data('/broken') } ], [ 2, 3 ], 'until it is fixed');
		is($node->relay_pid, $relay, 'the relay never restarts');
	};
}

done_testing;
