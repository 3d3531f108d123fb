# HTTPS sends only to a receiver whose certificate verifies.
use Outbox::Test;

use List::Util qw(uniq);
use Outbox::Authority;
use Outbox::Network qw(needs_tls_options);

needs_tls_options();

my $node = Outbox::Cluster->new;
my ($authority, $stranger) = map { Outbox::Authority->new } 1 .. 2;

subtest 'a certificate from the trusted authority' => sub {
	my $hook = Outbox::Receiver->new(tls => $authority->issue('IP:127.0.0.1'));
	my $secret = $node->subscribe('trusted', $hook->url, tls_ca => $authority->pem);
	$node->emit_many(50, "'a'");
	$node->drain;
	is_deeply($hook->data, [ 1 .. 50 ], 'events arrive');
	ok(($hook->accepted)[0]->signed_by($secret), 'signed');
	is(uniq(map { $_->{connection} } $hook->accepted), 1, 'over one connection');

	$node->subscribe('untrusting', $hook->url('/untrusting'));
	$node->emit('a', 51);
	$node->becomes(
		"SELECT last_error FROM outbox.status WHERE subscriber = 'untrusting'",
		qr/certificate/i,
		'a subscriber without that authority fails');
	is($hook->requests('/untrusting'), 0, 'and does not borrow the verified connection');
	$node->sql('SELECT outbox_unsubscribe(name) FROM outbox.subscriber');
};

my %refused = (
	'another authority' => $stranger->issue('IP:127.0.0.1'),
	'another name' => $authority->issue('DNS:localhost'),
	'an expired certificate' => $authority->issue('IP:127.0.0.1', -1));

for my $name (sort keys %refused)
{
	my $hook = Outbox::Receiver->new(tls => $refused{$name});
	$node->subscribe('s', $hook->url, tls_ca => $authority->pem);
	$node->emit('a', 1);
	$node->becomes(
		'SELECT backlog, last_error FROM outbox.status',
		qr/^1\|.*certificate/i,
		"$name: the event is held, and the status says why");
	is($hook->requests, 0, "$name: nothing is sent");
	$node->sql("SELECT outbox_unsubscribe('s')");
}

done_testing;
