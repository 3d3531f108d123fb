# An event is removed once it is older than outbox.retention and no subscriber needs it.
#
# Each round of housekeeping takes some seconds to come, so the cases run side by side, a topic each.
use Outbox::Test;

my $node = Outbox::Cluster->new;
my $hook = Outbox::Receiver->new;
my $KEPT = 'SELECT topic, count(*) FROM outbox.event GROUP BY 1 ORDER BY 1';

$node->sql('CREATE DATABASE unsubscribed');
my $unsubscribed = $node->session('unsubscribed');
$unsubscribed->sql('CREATE EXTENSION outbox');
$unsubscribed->emit_many(10, 'i');

$node->subscribe($_, $hook->url("/$_"), topics => "{$_}", retry_schedule => '{50ms}')
  for qw(delivered failing paused dropped held);
$node->sql('SELECT outbox_pause($1)', $_) for qw(paused dropped);
$hook->answer(sub ($request) { $request->{path} eq '/failing' ? 500 : 200 });

$node->emit_many(3, "'a'", 'failing');
my $open = $node->begin;
$open->emit('b', 0, 'held');
$node->emit_many(2000, 'i', 'delivered');
$node->emit_many(2, "'b'", 'held');
$node->emit_many(100, 'i', 'unwanted');
$node->emit_many(4, "'c'", 'paused');
$node->emit_many(5, "'d'", 'dropped');
$hook->wait_for(2000);
is($node->sql('SELECT count(*) FROM outbox.event'), 2114, 'by default, delivered events stay');

$node->configure('outbox.retention' => 0);
$node->becomes(
	$KEPT,
	"dropped|5\nfailing|3\nheld|2\npaused|4",
	'past the retention only what is pending stays, older or not');
$unsubscribed->becomes($KEPT, '', 'a database with no subscriber is cleaned too');

$node->sql("SELECT outbox_unsubscribe('dropped'), outbox_resume('paused')");
$open->sql('COMMIT');
$hook->answer(200);
$node->drain;
is_deeply(
	[ map { $hook->data("/$_") } qw(failing held paused) ],
	[ [ 1 .. 3 ], [ 0 .. 2 ], [ 1 .. 4 ] ],
	'what stayed is delivered');
$node->becomes($KEPT, '', "and then removed, as is an unsubscribed subscriber's backlog");

done_testing;
