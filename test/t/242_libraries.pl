# The npm packages standardwebhooks and cloudevents accept our requests, and we accept theirs.
use Outbox::Test;

use Cpanel::JSON::XS qw(decode_json encode_json);
use Encode qw(decode_utf8 encode_utf8);
use Outbox::Page;
use Outbox::Peer;

Outbox::Peer->needs(qw(node npm:standardwebhooks npm:cloudevents npm:pg));

my $node = Outbox::Cluster->new;

scenario $node, 'each format' => sub ($hook) {
	my $secret = $node->subscribe('standard', $hook->url('/standard'));
	my %options = (
		raw => [ format => 'raw' ],
		batch => [ batch_size => 10 ],
		cloud => [ format => 'cloudevents' ],
		clouds => [ format => 'cloudevents', batch_size => 10 ]);
	$node->subscribe($_, $hook->url("/$_"), secret => $secret, @{ $options{$_} }) for keys %options;
	$node->sql("SELECT outbox_rotate_secret('batch')");
	$node->sql(
		q{SELECT outbox_emit('order.placed', 881, $1, headers => '{"traceparent": "00-1"}'),
		         outbox_emit('orders/create', NULL, '[1]'), outbox_emit('plain', '', '"text"')},
		encode_utf8(qq({"name": "Zo\x{eb} \x{1f600}"})));
	$node->drain;

	my ($member) = map { $_->{headers} // () } $hook->events('/clouds');
	is($member, '{"traceparent":"00-1"}', "in a batch, a CloudEvent's headers are a string");

	my @requests =
	  map { { headers => $_->{headers}, body => decode_utf8($_->{body}) } } $hook->requests;
	my $file = $node->append_file('requests.json',
		encode_json({ secret => $secret, requests => \@requests }));
	my $output = Outbox::Peer->start('node', 'test/peers/judge.js', $file)->finish;
	like($output, qr/\A\{"events"/, 'every signature verifies, and every CloudEvent is valid')
	  or return;

	my $verdict = decode_json($output);
	my @expected = (
		{ type => 'order.placed', subject => 881, data => { name => "Zo\x{eb} \x{1f600}" } },
		{ type => 'orders/create', data => [1] },
		{ type => 'plain', data => 'text' });
	is_deeply(
		[ sort { $a->{type} cmp $b->{type} } @{ $verdict->{events} } ],
		[ map { ($_, $_) } @expected ],
		'the library reads them, alone and in a batch');

	my ($headers, $body) =
	  (encode_json($verdict->{signed}{headers}), encode_utf8($verdict->{signed}{body}));
	my $verify = 'SELECT outbox_verify($1, $2, $3)';
	is($node->sql($verify, $secret, $headers, $body), 't', 'outbox_verify accepts what it signs');
	is($node->sql($verify, $secret, $headers, "$body "), 'f', 'and nothing else');
};

subtest "the manual's receiver" => sub {
	my $port = Outbox::Peer->port;
	my ($code) = Outbox::Page->new('docs/receiving.md')->blocks_in('js');
	$node->sql('CREATE TABLE job (event jsonb)');
	$node->sql('BEGIN');
	local @ENV{qw(PORT PGHOST PGUSER WEBHOOK_SECRET)} =
	  ($port, $node->dir, 'postgres', $node->subscribe('s', "http://127.0.0.1:$port/"));
	Outbox::Peer->start('node', $node->append_file('receiver.js', $code))->await(qr/listening/);
	$node->sql('COMMIT');

	$node->emit_many(10, 'i', 'job');
	$node->drain;
	$node->sql("UPDATE outbox.subscriber SET topics = '{job}', batch_size = 4");
	is($node->sql("SELECT outbox_replay('s', '-infinity')"), 10, 'gets each event twice');
	$node->drain;
	is($node->sql("SELECT count(*), sum((event->'data')::int) FROM job"),
		'10|55', 'and keeps it once');
	$node->sql("SELECT outbox_rotate_secret('s', '0')");
	is($node->sql("SELECT status FROM outbox_ping('s')"), 401, 'it refuses another secret');
};

done_testing;
