# A private PostgreSQL with a released version of outbox, built from the git history.
package Outbox::Release;

use strict;
use warnings;
use experimental 'signatures';

use Carp qw(confess);
use Cwd qw(abs_path);
use File::Temp qw(tempdir);
use IPC::Open2 qw(open2);
use Test::More;

my %COMMIT = ('0.1.0' => 'ee0154f');

# Skips the whole test where there is no history, as in the source archive.
sub new ($class, $version)
{
	my $commit = $COMMIT{$version} // confess "$version was never released";
	my $source = tempdir('release-XXXXXX', TMPDIR => 1, CLEANUP => 1);

	plan skip_all => "needs commit $commit of the git history"
	  if system("git cat-file -e $commit 2>/dev/null");
	system("git archive $commit | tar -C '$source' -x") == 0 or confess "could not unpack $commit";

	# The release's own sandbox lasts until we close its input.
	local $ENV{COPT} = ($ENV{COPT} // '') =~ s/-Werror//r . ' -O0';
	my @wrapper = $ENV{COPT} =~ /sanitize=address/ ? abs_path('test/bin/sanitized') : ();
	my $pid = open2(my $output, my $input, "$source/test/bin/sandbox", @wrapper, 'sh', '-c',
		'dirname "$(command -v pg_ctl)"; read -r line || true');
	chomp(my $bindir = <$output> // confess "could not build $version");
	return bless { bindir => $bindir, input => $input, pid => $pid }, $class;
}

sub bindir ($self) { return $self->{bindir} }

sub remove ($self)
{
	close $self->{input};
	waitpid $self->{pid}, 0;
	return;
}

1;
