# What is confirmed to a client is on the synchronous standby, and a standby leaves no state behind.
use Outbox::Test;

my $primary = Outbox::Cluster->new;
my $hook = Outbox::Receiver->new;
$primary->subscribe('s', $hook->url);
$primary->configure(synchronous_standby_names => 'standby');
$primary->sql('SET synchronous_commit = local');

# In each case the first commit does not wait for the standby, as if that wait had been cut off.
my @calls =
  (q(SELECT outbox_emit('t', 'a', '1', idempotency_key => 'k')), q(SELECT outbox_inbox('c', 'x')));
my $id = $primary->sql($calls[0]);
$primary->sql($calls[1]);

my @retries = map { $primary->session->launch($_) } @calls;
$primary->becomes(q(SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'),
	2, 'a retried emit and a repeated inbox call wait for the standby');

my $standby = $primary->standby;
is_deeply([ map { $_->finish->[0][0] } @retries ], [ $id, 'f' ], 'and then give their answers');
$primary->drain;

is($standby->sqlstate('SELECT outbox_activate()'), '25006', 'a standby refuses outbox_activate');
$primary->configure('outbox.enabled' => 'off');
wait_until('the relay to leave',
	sub { !$primary->sql(q(SELECT 1 FROM pg_stat_activity WHERE backend_type = 'outbox relay')) });
$primary->sql('RESET synchronous_commit');
$primary->emit_many(3000, 'i % 10');
$primary->stop('immediate');
$standby->configure(synchronous_standby_names => '');
$standby->promote;
$standby->drain;
is(scalar $hook->events, 3001, 'and once promoted it sends all that came after, with no new emit');

done_testing;
