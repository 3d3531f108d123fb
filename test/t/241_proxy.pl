# outbox.proxy, against tinyproxy.
use Outbox::Test;

use Outbox::Authority;
use Outbox::Network qw(needs_tls_options);
use Outbox::Peer;

needs_tls_options();
Outbox::Peer->needs('tinyproxy');

my $port = Outbox::Peer->port;
my $node =
  Outbox::Cluster->new(settings => { 'outbox.proxy' => "http://relay:hush\@127.0.0.1:$port" });
my $configuration = $node->append_file('proxy.conf', <<~"END");
	Listen 127.0.0.1
	Port $port
	Allow 127.0.0.1
	BasicAuth relay hush
	LogLevel Info
	END
my $proxy =
  Outbox::Peer->start('tinyproxy', '-d', '-c', $configuration)->await(qr/Starting main loop/);

# Only the proxy may call this address: it is not in outbox.allowed_networks.
my $authority = Outbox::Authority->new;
my $plain = Outbox::Receiver->new(host => '127.0.0.2');
my $secure = Outbox::Receiver->new(host => '127.0.0.2', tls => $authority->issue('IP:127.0.0.2'));
my $secret = $node->subscribe('plain', $plain->url);
$node->subscribe('secure', $secure->url, tls_ca => $authority->pem);

$node->emit_many(20, "'a'");
$node->drain;
is_deeply($plain->data, [ 1 .. 20 ], 'http goes through');
my ($request) = $plain->requests;
like($request->{headers}{via}, qr/tinyproxy/, 'the proxy');
ok($request->signed_by($secret), 'still signed');
is_deeply($secure->data, [ 1 .. 20 ], 'https too');
like($proxy->output, qr/CONNECT 127\.0\.0\.2/, 'in a tunnel');
is(grep({ $_->{headers}{'proxy-authorization'} } $plain->requests, $secure->requests),
	0, "no receiver sees the proxy's password");

my $neighbour = Outbox::Receiver->new(host => '127.0.0.2');
$node->subscribe('neighbour', $neighbour->url, since => '-infinity');
$node->drain;
is($neighbour->events, 20, 'each receiver gets its own requests');
$node->sql("SELECT outbox_unsubscribe('neighbour')");

$node->subscribe('untrusting', $secure->url('/untrusting'));
$node->emit('a', 21);
$node->becomes("SELECT last_error FROM outbox.status WHERE subscriber = 'untrusting'",
	qr/certificate/i, 'certificates are still verified');
$node->sql("SELECT outbox_unsubscribe('untrusting')");
$node->drain;

my $HELD = 'SELECT count(*) FROM outbox.status WHERE backlog = 1 AND last_error ~ ';
$node->configure('outbox.proxy' => "http://relay:wrong\@127.0.0.1:$port");
my $pinger = $node->session;
like($pinger->sql("SELECT error FROM outbox_ping('$_')"),
	qr/40[17]/, "$_: a wrong password is an error")
  for qw(plain secure);

$node->configure('outbox.proxy' => '');
$node->restart;
$node->emit('a', 22);
$node->becomes("$HELD 'allowed_networks'", 2, 'with no proxy, the address guard applies again');
is($plain->requests + $secure->requests, 42, 'and nothing more is sent');

done_testing;
