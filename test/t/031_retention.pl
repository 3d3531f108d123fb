# Housekeeping spares young events, and those that an uncommitted subscriber will need.
use Outbox::Test;

my $node = Outbox::Cluster->new(settings => { 'outbox.retention' => '1h' });
my $hook = Outbox::Receiver->new;
my $KEPT = "SELECT payload #>> '{}' FROM outbox.event ORDER BY sequence";

$node->subscribe('s', $hook->url('/s'));
$node->emit('a', $_) for qw(old young);
$node->drain;
$node->sql(
	q{UPDATE outbox.event SET emitted_at = now() - interval '61 min' WHERE payload = '"old"'});
$node->configure('outbox.retention' => 3599);
$node->becomes($KEPT, 'young', 'only an event older than the retention goes');

my ($migration, $writer) = map { $node->begin } 1 .. 2;
$writer->emit('b', 'open');
$migration->subscribe('late', $hook->url('/late'));
$node->configure('outbox.retention' => 0);
pause(2);
$migration->sql("SELECT outbox_pause('late'); COMMIT");
$writer->sql('COMMIT');
$node->drain('s');
$node->becomes($KEPT, 'open', 'an event that was open at a subscription is kept for it');

$node->sql("SELECT outbox_resume('late')");
$node->drain;
is_deeply($hook->data('/late'), ['open'], 'and delivered');

done_testing;
