# A subscriber with events in every state, for tests that copy, move or upgrade a database.
package Outbox::Backlog;

use strict;
use warnings;
use experimental 'signatures';

use Outbox::Receiver;
use Outbox::Wait qw(wait_until);
use Test::More;

# Not ASCII, so that its lane has another key in another encoding.
our $FAILING = "caf\xc3\xa9";

# Subscribes "s" through the session $db.  It is then paused, with one event delivered, one dead,
# a failing entity of three events, and two events that it has yet to try.
sub new ($class, $db)
{
	my $hook =
	  Outbox::Receiver->new(answer => sub ($request) { $request->data =~ /^done/ ? 200 : 500 });
	my $secret = $db->subscribe('s', $hook->url, retry_schedule => '{50ms}');

	$db->emit('done', 'done');
	my $dead = $db->emit('dead', 'dead');
	$db->sql(q(SELECT outbox_skip('s', $1)), $dead);
	$db->emit($FAILING, "failing $_") for 1 .. 3;
	_await($db, 'SELECT backlog, failing, dead, delivered FROM outbox.status', '3|1|1|1');

	$db->sql("SELECT outbox_pause('s')");
	$db->emit('later', "later $_") for 1 .. 2;
	_await($db, 'SELECT sum(size) FROM outbox.chunk', 2);
	return bless { hook => $hook->forget->answer(200), secret => $secret }, $class;
}

sub _await ($db, $query, $expected)
{
	return wait_until(sub { "$expected from $query: " . $db->sql($query) },
		sub { $db->sql($query) eq $expected });
}

# It now accepts everything.
sub hook ($self) { return $self->{hook} }

# Tests that $db has the whole backlog, with the subscriber in $state.
sub is_kept ($self, $db, $state)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(
		$db->sql(
			q(SELECT state, backlog, failing, dead, delivered FROM outbox.status WHERE subscriber = 's')
		),
		"$state|5|1|1|1",
		"the subscriber is $state, with its backlog, failure and dead letter");
}

# Emits behind the failing event, resumes, and tests that exactly what is pending arrives, and @extra.
sub is_delivered ($self, $db, @extra)
{
	my $hook = $self->{hook};
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$db->emit($FAILING, 'failing 4');
	$db->sql("SELECT outbox_resume('s')");
	$db->drain('s');
	is_deeply(
		[ sort map { $_->data } $hook->requests('/') ],
		[ sort @extra, (map { "failing $_" } 1 .. 4), 'later 1', 'later 2' ],
		'exactly the backlog arrives');
	$hook->in_order('in order');
	ok(($hook->requests('/'))[-1]->signed_by($self->{secret}), 'signed with the same secret');
	$db->becomes(q(SELECT entity, state FROM outbox.failures WHERE subscriber = 's'),
		'dead|dead', 'only the dead letter remains');
	$hook->forget;
	return;
}

1;
