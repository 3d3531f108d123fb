# Gives a server the DNS and the system authorities of test/lib/network.c, and says what its
# libcurl can do.
package Outbox::Network;

use strict;
use warnings;
use experimental 'signatures';

use Carp qw(confess);
use Exporter qw(import);
use File::Basename qw(dirname);
use File::Copy qw(copy);
use Test::More;

our @EXPORT_OK = qw(fake_network has_tls_options libcurl_version needs_tls_options resolve trust);

sub _mapped ($node) { return $node->sql(q(SELECT pg_read_file('/proc/self/maps'))) }

# Restarts the server with the library.  False where that has no effect: the caller must then use
# no name, since a real resolver would be asked.
sub fake_network ($node)
{
	my $library = $node->dir . '/network.so';

	return 0 unless $^O eq 'linux';
	copy(dirname(__FILE__) . '/../network.c', $node->dir) or confess "network.c: $!";
	$node->run(qw(cc -shared -fPIC -D_GNU_SOURCE -o network.so network.c -ldl));
	$node->stop;
	$node->run(
		'env',
		"LD_PRELOAD=$library " . ($ENV{LD_PRELOAD} // ''),
		qw(pg_ctl start -l server.log));
	return _mapped($node) =~ /\Q$library/ && _mapped($node) !~ /libcares/;
}

# Sets a name's addresses, or 'hang'.
sub resolve ($node, $name, @addresses)
{
	my $path = $node->dir . "/dns.$name";
	symlink "@addresses", "$path.new" and rename "$path.new", $path or confess "$path: $!";
	return;
}

# Makes this one of the system's authorities.  Call it before the server's first request.
sub trust ($node, $authority)
{
	$node->append_file('authorities.pem', $authority->pem);
	return;
}

# Such as 7.88, or 8.05 for 8.5.
sub libcurl_version ()
{
	my ($major, $minor) = qx(curl-config --version) =~ /(\d+)\.(\d+)/ or confess 'no curl-config';
	return $major + $minor / 100;
}

# Whether libcurl uses the extension's own OpenSSL, as tls_ca and tls_cert need.
sub has_tls_options ()
{
	my $libraries = qx(ldd "\$(pg_config --pkglibdir)/outbox.so" 2>&1);
	return $libraries !~ /libcurl-(?:gnutls|nss)|libssl\.so.*\n.*libssl\.so/s;
}

sub needs_tls_options ()
{
	plan skip_all => 'libcurl has another TLS library' unless has_tls_options();
	return;
}

1;
