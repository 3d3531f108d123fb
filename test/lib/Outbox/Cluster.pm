# A throwaway PostgreSQL server on a Unix socket, with outbox preloaded and created.
#
# PostgreSQL's own test modules are not used: they differ between versions, some builds lack them,
# and they cannot run as root.  When the test ends each server is stopped and removed, and a crash
# in its log fails the test.
package Outbox::Cluster;

use strict;
use warnings;
use experimental 'signatures';

use Carp qw(confess);
use File::Path qw(remove_tree);
use File::Temp qw(tempdir);
use Outbox::Session;
use Outbox::Wait qw(wait_until);
use POSIX qw(WNOHANG);
use Test::More;

my %DEFAULTS = (
	shared_preload_libraries => 'outbox',
	'outbox.allowed_networks' => '127.0.0.1/32',
	listen_addresses => '',
	fsync => 'off',
	shared_buffers => '32MB',
	max_prepared_transactions => 10,
	log_line_prefix => '%m [%p] %b: ');

my $CRASH = qr/terminated by signal|PANIC:|TRAP:|Sanitizer|runtime error:/;
my $LEAK = qr/WARNING: .*(?:leak|was not closed|still active|non-empty SPI stack)/;

# PostgreSQL refuses to run as root.
my @OWNER = $> == 0 ? (getpwnam 'nobody')[ 2, 3 ] : ();

my @clusters;
my $test_pid = $$;

# Nothing in the caller's environment may lead a client to another server.
delete @ENV{ grep { /^PG[A-Z]/ } keys %ENV };

# Options:
#   settings    for postgresql.conf, over the defaults above
#   initdb      further arguments of initdb
#   extension   false to leave out CREATE EXTENSION
#   start       false to leave the server stopped, and so without the extension
#   bindir      another PostgreSQL than the one on PATH
#   standby_of  a running cluster to stream from; see standby()
sub new ($class, %options)
{
	my $dir = tempdir('outbox-XXXXXX', TMPDIR => 1);
	chown @OWNER, $dir if @OWNER;
	my $self = bless { dir => $dir, bindir => $options{bindir}, killed => {} }, $class;
	push @clusters, $self;

	my $primary = $options{standby_of};
	if ($primary)
	{
		$self->run(qw(pg_basebackup -R -N -c fast -D data -h), $primary->dir);
	}
	else
	{
		$self->run(qw(initdb -N -A trust -U postgres -E UTF8 --locale=C -D data),
			@{ $options{initdb} // [] });
	}
	$self->append_settings(
		$primary ? () : %DEFAULTS,
		unix_socket_directories => $dir,
		%{ $options{settings} // {} });

	return $self unless $options{start} // 1;
	$self->start;
	$self->sql('CREATE EXTENSION outbox') if $options{extension} // !$primary;
	return $self;
}

# A streaming standby.  Its cluster_name is its name in synchronous_standby_names.
sub standby ($self, %settings)
{
	return ref($self)->new(
		standby_of => $self,
		bindir => $self->{bindir},
		settings => { cluster_name => 'standby', %settings });
}

# Holds the socket, data/ and server.log.  Programs run in it, and may write to it.
sub dir ($self) { return $self->{dir} }

sub conninfo ($self, $database = 'postgres', $user = 'postgres')
{
	return "host=$self->{dir} dbname=$database user=$user";
}

sub read_file ($self, $name)
{
	open my $file, '<', "$self->{dir}/$name" or return '';
	my $text = do { local $/ = undef; <$file> };
	close $file;
	return $text;
}

# Appends to a file in dir(), and returns its path.
sub append_file ($self, $name, $text)
{
	my $path = "$self->{dir}/$name";
	open my $file, '>>', $path or confess "$path: $!";
	print {$file} $text;
	close $file or confess "$path: $!";
	chown @OWNER, $path if @OWNER;
	return $path;
}

# Starts a program as the server's owner, with this server as its default, and returns its pid.
sub spawn ($self, $program, @arguments)
{
	$program = "$self->{bindir}/$program" if $self->{bindir} && -x "$self->{bindir}/$program";
	my $pid = fork // confess "fork: $!";
	return $pid if $pid;

	local @ENV{qw(PGHOST PGUSER PGDATA HOME LC_ALL)} =
	  ($self->{dir}, 'postgres', "$self->{dir}/data", $self->{dir}, 'C');
	if (@OWNER)
	{
		$) = "$OWNER[1] $OWNER[1]";
		POSIX::setgid($OWNER[1]);
		POSIX::setuid($OWNER[0]);
	}
	chdir $self->{dir}
	  and open(STDIN, '<', '/dev/null')
	  and open(STDOUT, '>', "output.$$")
	  and open(STDERR, '>&', \*STDOUT)
	  and exec $program, @arguments;
	print STDERR "could not run $program: $!\n";
	return POSIX::_exit(127);
}

# Waits for a spawned program, and returns its wait status and its output.
sub reap ($self, $pid)
{
	wait_until("process $pid to end", sub { waitpid $pid, WNOHANG });
	return ($?, $self->read_file("output.$pid"));
}

# Runs a program that must succeed, and returns its output.
sub run ($self, @command)
{
	my ($status, $output) = $self->reap($self->spawn(@command));
	confess "@command failed:\n$output" if $status;
	return $output;
}

sub start ($self)
{
	$self->run(qw(pg_ctl start -l server.log));
	return;
}

# The mode 'immediate' is a crash: what was not yet written to the WAL is lost.
sub stop ($self, $mode = 'fast')
{
	delete $self->{session};
	$self->run(qw(pg_ctl stop -m), $mode);
	return;
}

sub restart ($self, $mode = 'fast')
{
	$self->stop($mode);
	return $self->start;
}

# Runs other programs from now on: those in $bindir, or without it those on PATH.
sub use_programs ($self, $bindir = undef)
{
	$self->{bindir} = $bindir;
	return;
}

sub promote ($self)
{
	$self->run(qw(pg_ctl promote));

	# pg_ctl returns a moment before a server that was closed to connections opens.
	wait_until(
		'the promoted server to open',
		sub {
			eval { $self->session }
		});
	return;
}

# The pid of a relay, once one runs.
sub relay_pid ($self)
{
	my $query = "SELECT min(pid) FROM pg_stat_activity WHERE backend_type = 'outbox relay'";
	return wait_until('a relay', sub { $self->sql($query) });
}

# Kills one of this server's processes with SIGKILL, and waits until the server has recovered.
sub kill_backend ($self, $pid)
{
	my $offset = length $self->log_text;
	delete $self->{session};
	$self->{killed}{$pid} = 1;
	kill 'KILL', $pid or confess "kill $pid: $!";
	$self->wait_for_log(qr/ready to accept/, $offset);
	return;
}

# Runs $work while the WAL writer stands still, and then crashes the server.  What was committed
# asynchronously meanwhile is lost, unless another process has flushed it.
sub crash_with_unwritten_wal ($self, $work)
{
	my $query =
	  "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter' AND wait_event = 'WalWriterMain'";
	my $writer = wait_until('the WAL writer to rest', sub { $self->sql($query) });

	kill 'STOP', $writer;
	my $succeeded = eval { $work->(); 1 };
	my $error = $@;
	$self->kill_backend($writer);
	confess $error unless $succeeded;
	return;
}

# Writes to postgresql.conf, for the next start or reload.
sub append_settings ($self, %settings)
{
	$self->append_file('data/postgresql.conf', "$_ = '" . $settings{$_} =~ s/'/''/gr . "'\n")
	  for sort keys %settings;
	return;
}

# Changes settings and reloads.  On return, the server's processes have been signalled.
sub configure ($self, %settings)
{
	my $loaded = $self->sql('SELECT pg_conf_load_time()');
	$self->append_settings(%settings);
	$self->sql('SELECT pg_reload_conf()');
	wait_until('the reload', sub { $self->sql('SELECT pg_conf_load_time()') ne $loaded });
	return;
}

# The server's log from byte $offset on.
sub log_text ($self, $offset = 0)
{
	return substr $self->read_file('server.log'), $offset;
}

sub wait_for_log ($self, $pattern, $offset = 0)
{
	return wait_until("$pattern in the log", sub { $self->log_text($offset) =~ $pattern });
}

# A new connection: session($database, $user).
sub session ($self, @where)
{
	return Outbox::Session->new($self->conninfo(@where));
}

# A new connection with a transaction open.
sub begin ($self, @where)
{
	my $session = $self->session(@where);
	$session->sql('BEGIN');
	return $session;
}

# The cluster's own connection, opened again after a restart, and shorthands for its methods.
sub db ($self) { return $self->{session} //= $self->session }

for my $method (qw(sql rows sqlstate becomes emit emit_many subscribe drain))
{
	no strict 'refs';    ## no critic (ProhibitNoStrict)
	*$method = sub { unshift @_, shift->db; goto &{ Outbox::Session->can($method) } };
}

# The lines of the log that show a crash or a leak which the test did not cause.
sub _faults ($self)
{
	return grep { !(/\(PID (\d+)\) was terminated by signal 9/ && $self->{killed}{$1}) }
	  grep { /$CRASH|$LEAK/ } split /^/, $self->log_text;
}

# Stops and removes the server.  Returns whether it stopped cleanly and its log shows no crash.
sub _remove ($self, $show_log)
{
	my @faults;
	if (-e "$self->{dir}/data/postmaster.pid" && !eval { $self->stop; 1 })
	{
		push @faults, $@;
		$self->reap($self->spawn(qw(pg_ctl stop -m immediate)));
	}
	push @faults, $self->_faults;
	diag "the server did not run cleanly:\n", @faults if @faults;
	diag "the end of the server's log:\n", substr $self->log_text, -4000 if @faults || $show_log;
	remove_tree($self->{dir});
	return !@faults;
}

# Leave through END, or an interrupted test would leave its servers running.
$SIG{$_} = sub { exit 1 }
  for qw(HUP INT TERM);

END
{
	my $status = $?;
	local @SIG{qw(HUP INT TERM PIPE)} = ('IGNORE') x 4;
	my $failed = $status || !Test::More->builder->is_passing;
	my $unclean = $$ == $test_pid && grep { !$_->_remove($failed) } reverse @clusters;
	$? = $status || ($unclean ? 1 : 0);
}

1;
