# TLS, client certificates and kept connections, against nginx in front of the test's receiver.
use Outbox::Test;

use List::Util qw(uniq);
use Outbox::Authority;
use Outbox::Network qw(needs_tls_options);
use Outbox::Peer;

needs_tls_options();
Outbox::Peer->needs('nginx');

my $node = Outbox::Cluster->new;
my $hook = Outbox::Receiver->new;
my ($authority, $stranger) = map { Outbox::Authority->new } 1 .. 2;
my $server = $authority->issue('IP:127.0.0.1');
my %port = map { $_ => Outbox::Peer->port } qw(http2 http1 mutual impatient);
my ($dir, $upstream) = ($node->dir, $hook->url(''));

$node->append_file("server.$_", $server->{$_}) for qw(cert key);
$node->append_file('clients.pem', $authority->pem);
my $temporary = join ' ',
  map { "${_}_temp_path $dir/$_;" } qw(client_body proxy fastcgi uwsgi scgi);
my $configuration = $node->append_file('nginx.conf', <<~"END");
	daemon off; master_process off; pid $dir/nginx.pid; error_log stderr notice;
	events { worker_connections 900; }
	http {
		access_log off; client_max_body_size 0; $temporary
		ssl_certificate $dir/server.cert; ssl_certificate_key $dir/server.key;
		ssl_client_certificate $dir/clients.pem;
		proxy_set_header X-Protocol \$server_protocol;
		proxy_set_header X-Connection \$connection;
		proxy_set_header X-Client \$ssl_client_s_dn;
		keepalive_requests 200;
		server { listen 127.0.0.1:$port{http2} ssl http2; location / { proxy_pass $upstream; } }
		server { listen 127.0.0.1:$port{http1} ssl; location / { proxy_pass $upstream; } }
		server {
			listen 127.0.0.1:$port{impatient} ssl; keepalive_timeout 200ms;
			location / { proxy_pass $upstream; }
		}
		server {
			listen 127.0.0.1:$port{mutual} ssl http2; ssl_verify_client on;
			location / { proxy_pass $upstream; }
		}
	}
	END
Outbox::Peer->start('nginx', '-p', $dir, '-c', $configuration)->await(qr{nginx/\d});

sub subscribe ($name, $to, %options)
{
	return $node->subscribe(
		$name, "https://127.0.0.1:$port{$to}/$name",
		tls_ca => $authority->pem,
		%options);
}

sub seen ($header, $path)
{
	return uniq map { $_->{headers}{"x-$header"} } $hook->requests($path);
}

subtest 'with and without HTTP/2 on offer' => sub {
	my %secret = map { $_ => subscribe($_, $_, max_in_flight => 16) } qw(http2 http1);
	$node->emit_many(100, 'i % 20');
	$node->drain;
	is_deeply([ seen('protocol', undef) ], ['HTTP/1.1'], 'HTTP/1.1 is used');
	cmp_ok(scalar seen('connection', "/$_"), '<=', 16, "$_: connections are kept")
	  for sort keys %secret;

	$node->emit_many(400, 'i % 20');
	$node->emit('large', 'x' x 3_000_000);
	$node->drain;
	for my $name (sort keys %secret)
	{
		is($hook->events("/$name"), 501, "$name: all arrive, though nginx retires connections");
		is(grep({ !$_->signed_by($secret{$name}) } $hook->requests("/$name")), 0, "$name: signed");
	}
	$hook->in_order('and in order');

	$hook->answer({ status => 422, body => 'no such order' });
	$node->emit('a', 1);
	$node->becomes(
		'SELECT count(*), last_status, last_response FROM outbox.failures GROUP BY 2, 3',
		'2|422|no such order',
		'a refusal reads the same in both');
	$node->sql('SELECT outbox_unsubscribe(name) FROM outbox.subscriber');
	$hook->answer(200);
};

subtest 'idle connections that nginx closes' => sub {
	subscribe('impatient', 'impatient', retry_schedule => '{1h}');
	$hook->answer({ delay => 0.02 });
	$node->emit_many(200, 'i');
	$node->drain;
	cmp_ok(scalar seen('connection', '/impatient'), '>', 4, 'a burst opens many');

	pause(0.5);
	$node->emit('a', 201);
	$node->drain;
	is($hook->requests('/impatient'), 201, 'the next event is sent once');
	is($node->sql('SELECT last_error FROM outbox.status'), '', 'and does not fail');
	$node->sql('SELECT outbox_unsubscribe(name) FROM outbox.subscriber');
	$hook->answer(200);
};

subtest 'handles that pass between subscribers' => sub {
	subscribe("shared$_", 'http2') for 1 .. 2;
	$node->subscribe('plain', $hook->url('/plain'));
	$node->emit_many(60, 'i');
	$node->drain;
	is($node->sql('SELECT last_error FROM outbox.status WHERE last_error IS NOT NULL'),
		'', 'work after a turn on a shared connection');
	$node->sql('SELECT outbox_unsubscribe(name) FROM outbox.subscriber');
};

sub identity ($signer, $days = 2)
{
	my $holder = $signer->issue('DNS:client', $days);
	return (tls_cert => $holder->{cert}, tls_key => $holder->{key});
}

subtest 'client certificates' => sub {
	subscribe($_, 'mutual', identity($authority)) for qw(first second);
	$node->emit('a', 1);
	$node->drain;

	subscribe('none', 'mutual');
	subscribe('foreign', 'mutual', identity($stranger));
	subscribe('expired', 'mutual', identity($authority, -1));
	$node->emit('a', 2);
	$node->drain($_) for qw(first second);
	my @clients = map { seen('client', "/$_") } qw(first second);
	is(scalar uniq(@clients), 2, 'two subscribers of one server each show their own');
	is(@clients, 2, 'and only that');

	for my $name (qw(none foreign expired))
	{
		$node->becomes(
			"SELECT backlog, last_error IS NOT NULL FROM outbox.status WHERE subscriber = '$name'",
			'1|t',
			"$name: the event is held");
		is($hook->requests("/$name"), 0, "$name: no other subscriber's connection is borrowed");
	}

	my %renewed = identity($authority);
	$node->sql("UPDATE outbox.subscriber SET tls_cert = \$1, tls_key = \$2 WHERE name = 'expired'",
		@renewed{qw(tls_cert tls_key)});
	$node->drain('expired');
	is_deeply($hook->data('/expired'), [2], 'a renewed certificate applies to pending events');
	is($node->sql("SELECT status FROM outbox_ping('expired')"), 200, 'and to outbox_ping');
};

done_testing;
