# The memory and the processor time of a server's processes, from Linux's /proc.
package Bench::Usage;

use strict;
use warnings;
use experimental 'signatures';

use AnyEvent;
use Exporter qw(import);
use List::Util qw(max sum0);
use POSIX qw(sysconf _SC_CLK_TCK);

our @EXPORT_OK = qw(cpu_seconds relay_cpu_seconds relay_megabytes relay_virtual_kilobytes);

# A process may end at any time, and then has no files.
sub _read ($pid, $name)
{
	open my $file, '<', "/proc/$pid/$name" or return '';
	my $text = do { local $/ = undef; <$file> };
	close $file;
	return $text // '';
}

sub _processes ($node)
{
	my ($postmaster) = $node->read_file('data/postmaster.pid') =~ /(\d+)/;
	return ($postmaster, split ' ', _read($postmaster, "task/$postmaster/children"));
}

# Used so far by the whole server, with the processes that have ended.
sub cpu_seconds ($node)
{
	my @ticks = map { (split ' ', _read($_, 'stat') =~ s/.*\)//sr)[ 11 .. 14 ] } _processes($node);
	return sum0(@ticks) / sysconf(_SC_CLK_TCK);
}

# Used so far by the relay that runs now.
sub relay_cpu_seconds ($node)
{
	return (split ' ', _read($node->relay_pid, 'schedstat'))[0] / 1e9;
}

sub relay_virtual_kilobytes ($node)
{
	return (_read($node->relay_pid, 'status') =~ /^VmSize:\s+(\d+)/m)[0];
}

# The most private memory that any one relay has while $work runs, sampled 50 times a second.
sub relay_megabytes ($node, $work)
{
	my $peak = 0;
	my $timer = AE::timer 0, 0.02, sub {
		my @relays = grep { _read($_, 'cmdline') =~ /outbox relay/ } _processes($node);
		$peak = max($peak, map { _read($_, 'status') =~ /^RssAnon:\s+(\d+)/m } @relays);
	};
	$work->();
	return $peak / 1024 || die "no relay was seen\n";
}

1;
