# A TLS server in Node.js in front of an Outbox::Receiver.  test/lib/front.js lists the kinds.
# It adds the headers x-protocol, x-connection, x-resumed and x-client to each request.
package Outbox::Front;

use strict;
use warnings;
use experimental 'signatures';

use parent 'Outbox::Peer';

use List::Util qw(uniq);

# With $client_authority it demands a client certificate.
sub new ($class, $kind, $receiver, $identity, $client_authority = undef)
{
	my $self = $class->start(
		'node', 'test/lib/front.js', $kind, $receiver->{port},
		@$identity{qw(key cert)},
		$client_authority ? $client_authority->pem : ());
	($self->{port}) = $self->await(qr/port \d+\n/)->output =~ /port (\d+)/;
	$self->{receiver} = $receiver;
	return $self;
}

sub url ($self, $path = '/') { return "https://127.0.0.1:$self->{port}$path" }

# The different values that one of its headers has had, such as seen('protocol').
sub seen ($self, $header, $path = undef)
{
	return [ uniq map { $_->{headers}{"x-$header"} } $self->{receiver}->requests($path) ];
}

# The connections that are open now stay so, and pass nothing more.
sub drop_packets ($self)
{
	kill 'USR2', $self->{pid};
	return $self->await(qr/silent/);
}

1;
