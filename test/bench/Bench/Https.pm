# Delivery over TLS to nginx on loopback, where each port counts as another host.
package Bench::Https;

use strict;
use warnings;
use experimental 'signatures';

use Bench::Rig qw($ORDER scaled timed);
use Bench::Usage qw(relay_megabytes);
use File::Copy qw(cp);
use IPC::Open2;
use Outbox::Authority;
use Outbox::Wait qw(now wait_until);

# Below the ports that the kernel hands out
my $FIRST_PORT = 10_000;
my $LONGEST_RUN = 20;

my $nginx;

END { kill 'TERM', $nginx if $nginx }

# Starts nginx, and returns a function that counts the requests it has had.
sub start_nginx ($node, $identity, %how)
{
	my $pem = $node->append_file('nginx.pem', join '', @$identity{qw(cert key)});
	my $paths = join ' ', map { "${_}_temp_path temp;" } qw(client_body proxy fastcgi uwsgi scgi);
	my $listens = join ' ',
	  map { "listen 127.0.0.1:${\ ($FIRST_PORT + $_)} ssl http2;" } 0 .. $how{hosts} - 1;
	my $keepalive = $how{closes} ? 0 : 300;
	my $file = $node->append_file('nginx.conf', <<~"CONF");
		daemon off; master_process off; pid nginx.pid;
		events { worker_connections ${\ (2000 + 3 * $how{hosts})}; }
		http {
		    log_format dot '.'; access_log dots dot buffer=4k flush=20ms; $paths
		    keepalive_requests 100000000; keepalive_timeout $keepalive;
		    ssl_certificate $pem; ssl_certificate_key $pem; ssl_protocols TLSv1.3;
		    server { $listens return 200; }
		}
		CONF

	# The server's owner may be unable to read the checkout.
	cp('build/bench/nginx', $node->dir . '/nginx') or die "build/bench/nginx: $!\n";
	$nginx = $node->spawn(
		'sh', '-c',
		'ulimit -n "$(ulimit -Hn)" && exec "$0" "$@"',
		qw(./nginx -e stderr -p),
		$node->dir, -c => $file);
	wait_until(sub { "nginx:\n" . $node->read_file("output.$nginx") },
		sub { -e $node->dir . '/nginx.pid' }, 60);
	return sub { (-s $node->dir . '/dots') / 2 };
}

# Gives the port of a forwarder that adds this round trip, and what keeps it running.
sub start_distance ($milliseconds)
{
	open2(my $from, my $to, qw(node test/bench/distance.js), $FIRST_PORT, $milliseconds);
	return (0 + readline $from, $to);
}

# Each subscriber's topic is its port.
sub subscribe_all ($rig, $ports, $ca)
{
	return $rig->sql(
		q{SELECT count(outbox_subscribe(p::text, 'https://127.0.0.1:' || p, ARRAY[p::text], tls_ca => $1))
		  FROM generate_series($2::int, $3) p}, $ca, @$ports);
}

# A backlog for receivers that have each had one event before.  See @CASES for the options.
sub backlog ($system, %how)
{
	my ($hosts, $count) = map { scaled($_) } @how{qw(hosts events)};
	my $authority = Outbox::Authority->new($how{rsa} ? 'rsa:2048' : ());
	my $ca = $authority->pem;
	$ca .= qx(cat /etc/ssl/certs/ca-certificates.crt) if $how{rsa};

	local $ENV{TLS_CA} = $authority->pem;
	my $rig = Bench::Rig->new(system => $system, subscribers => 0);
	my $requests =
	  start_nginx($rig->node, $authority->issue('IP:127.0.0.1'), %how, hosts => $hosts);
	my ($port, $distance) = $how{round_trip} ? start_distance($how{round_trip}) : $FIRST_PORT;
	subscribe_all($rig, [ $port, $port + $hosts - 1 ], $ca) if $system eq 'outbox';

	my $emit = $rig->emit('i', $ORDER, "($port + i % $hosts)::text");
	$rig->sql("SELECT count($emit) FROM generate_series(1, $hosts) i");
	wait_until('the first events', sub { $requests->() >= $hosts }, 300);

	my $session = $rig->node->begin;
	$session->sql("SELECT count($emit) FROM generate_series(1, $count) i");
	my $rate;
	my $send = sub {
		my $end = now() + $LONGEST_RUN;
		my $seconds = timed(
			sub {
				$session->sql('COMMIT');
				wait_until('the requests',
					sub { $requests->() >= $hosts + $count || now() > $end });
			});
		$rate = ($requests->() - $hosts) / $seconds;
		return;
	};
	my @memory = $system eq 'outbox' ? (MB => relay_megabytes($rig->node, $send)) : $send->();
	die "some requests were repeats\n" if $requests->() > $hosts + $count;
	return ('events/s' => $rate, @memory);
}

# Options: hosts, events, closes (after each reply), rsa (and the system's authorities beside
# the test's own), round_trip (in ms) and targets.
sub https_case ($name, $about, %how)
{
	return {
		name => $name,
		about => $about,
		needs => ['nginx'],
		systems => [qw(outbox node)],
		targets => $how{targets} // ['events/s >= 1.5 x node'],
		run => sub ($system) { backlog($system, hosts => 1, %how) }
	};
}

our @MAIN_CASES = (
	https_case('https', 'one HTTPS receiver', events => 100_000),
	https_case(
		'hosts', '3,000 HTTPS receivers',
		hosts => 3000,
		events => 60_000,
		targets => [ 'events/s >= 1.5 x node', 'MB <= 200' ]),
	https_case(
		'cold', 'a new TLS connection each time',
		hosts => 3000,
		events => 6000,
		closes => 1,
		targets => ['events/s >= 2 x node']));

our @CASES = (
	https_case('hosts_10000', '10,000 HTTPS receivers', hosts => 10_000, events => 100_000),
	https_case(
		'cold_rsa', 'new connections, RSA and a full bundle',
		hosts => 300,
		events => 6000,
		closes => 1,
		rsa => 1,
		targets => ['events/s >= 2 x node']),
	https_case('far', 'a round trip of 100 ms', events => 20_000, round_trip => 100));

1;
