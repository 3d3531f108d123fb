# After pg_upgrade, delivery goes on by itself.  OLD_BINDIR names the server to upgrade from, which
# must have outbox installed; without it, that is this one.  See make test-upgrade.
use Outbox::Test;

use Outbox::Backlog;

my $old =
  Outbox::Cluster->new(extension => 0, bindir => $ENV{OLD_BINDIR}, initdb => ['--data-checksums']);
my $new = Outbox::Cluster->new(start => 0, initdb => ['--data-checksums']);

plan skip_all => 'an upgrade to 14 gives a database another OID, and so makes a copy'
  if $new->read_file('data/PG_VERSION') < 15;

$old->sql($_) for 'CREATE DATABASE shop', 'CREATE ROLE writer LOGIN';
my $db = $old->session('shop');
$db->sql(q(CREATE EXTENSION outbox; SELECT outbox_grant('writer', 'emit')));
$db->sql(q(CREATE TABLE orders (id int PRIMARY KEY); SELECT outbox_capture('orders')));

my $backlog = Outbox::Backlog->new($db);
$db->sql(q(UPDATE outbox.subscriber SET topics = '{test}'));
$db->disconnect;
$old->sql('CREATE DATABASE staging TEMPLATE shop');

my $hook = Outbox::Receiver->new(
	answer => sub ($request) { $request->entity eq '0' ? 500 : { delay => 0.02 } });
$db = $old->session('shop');
$db->subscribe('live', $hook->url, topics => '{live,orders.*}', retry_schedule => '{50ms}');
$db->emit_many(1000, 'i % 10', 'live');
$hook->wait_for(100);
my $old_bindir = $old->sql(q(SELECT setting FROM pg_config WHERE name = 'BINDIR'));
$old->stop;

my $sent = $hook->requests;
$hook->answer(200);
my ($status, $output) =
  $new->reap(
	$new->spawn(qw(pg_upgrade -U postgres -D data -b), $old_bindir, '-d', $old->dir . '/data'));
die $output, map { substr $new->read_file($_), -2000 } $output =~ /"(\S+\.log)"/g if $status;
is($hook->requests, $sent, 'nothing is sent during the upgrade');

$new->start;
note 'from ', $old->read_file('data/PG_VERSION'), 'to ', $new->read_file('data/PG_VERSION');
$hook->wait_for(1000);
is($hook->repeats, 0, 'the backlog and the failing entity follow, with no repeat');

$new->session(qw(shop writer))->emit('0', 'new', 'live');
$db = $new->session('shop');
$db->sql('INSERT INTO orders VALUES (1)');
$hook->wait_for(1002);
$hook->in_order('grants and captures work, and the order holds');

$backlog->is_kept($db, 'paused');
$backlog->is_delivered($db);
$backlog->is_kept($new->session('staging'), 'restored');

done_testing;
