# A certificate authority that lasts as long as the test.
package Outbox::Authority;

use strict;
use warnings;
use experimental 'signatures';

use Carp qw(confess);
use File::Temp;
use List::Util qw(max);
use Outbox::Wait qw(pause);

my $serial = 0;

sub new ($class, $kind = 'ec -pkeyopt ec_paramgen_curve:prime256v1')
{
	my $self = bless { dir => File::Temp->newdir, new_key => "-newkey $kind -nodes" }, $class;
	$serial++;
	$self->_openssl(
		"req -x509 $self->{new_key} -subj /CN=authority-$serial -keyout ca.key -out ca.crt");
	return $self;
}

# Its own certificate, as PEM text for tls_ca.
sub pem ($self)
{
	return $self->_openssl('x509 -in ca.crt');
}

# Signs a certificate for names such as 'IP:127.0.0.1,DNS:localhost'; with -1 days it has expired.
# The result, { cert, key } in PEM, is what a receiver's tls option takes.
sub issue ($self, $names, $days = 2)
{
	$serial++;
	$self->_openssl(
		"req $self->{new_key} -subj /CN=holder-$serial -keyout holder.key -out holder.csr");
	my $cert = $self->_openssl(
		"x509 -req -in holder.csr -CA ca.crt -CAkey ca.key -set_serial $serial "
		  . "-days ${\ max($days, 0)} -extfile /dev/stdin",
		"subjectAltName=$names");

	# Newer OpenSSL refuses an end before the start, so let it pass.
	pause(1.1) if $days < 0;
	return { cert => $cert, key => $self->_openssl('pkey -in holder.key') };
}

sub _openssl ($self, $arguments, $input = '')
{
	my $output = qx(cd '$self->{dir}' && echo '$input' | openssl $arguments 2>errors);
	confess "openssl $arguments:\n", qx(cat '$self->{dir}/errors') if $?;
	return $output;
}

1;
