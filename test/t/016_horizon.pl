# An emit holds back all later events only while it runs, however it ends.
use Outbox::Test;

my $node = Outbox::Cluster->new;

scenario $node, 'an emit in a parallel worker' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	$node->sql(<<~'SQL');
		CREATE TABLE big AS SELECT generate_series(1, 10000) id;
		CREATE FUNCTION announce(int) RETURNS uuid LANGUAGE sql PARALLEL SAFE
		AS $$ SELECT outbox_emit('t', $1, '0') $$
		SQL
	my $writer = $node->begin;
	$writer->sql("SET LOCAL $_")
	  for 'parallel_setup_cost = 0', 'min_parallel_table_scan_size = 0',
	  'parallel_leader_participation = off';
	$writer->emit('a', 0);
	is($writer->sqlstate('SELECT count(announce(id)) FROM big'), '25000', 'is refused');
	like($writer->message, qr/PARALLEL UNSAFE/, 'with a hint');
	$writer->sql('ROLLBACK');

	$node->emit('b', 1);
	$node->drain;
	is_deeply($hook->data, [1], 'and later events are sent');
};

# An index expression runs while the emit has a number and no complete row.
$node->sql(<<~'SQL');
	CREATE FUNCTION obstacle(entity text) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
	BEGIN
	    BEGIN
	        RAISE 'a subtransaction that aborts';
	    EXCEPTION WHEN raise_exception THEN
	        NULL;
	    END;
	    IF entity = 'stuck' THEN
	        PERFORM pg_advisory_xact_lock(1);
	    ELSIF entity = 'nested' THEN
	        PERFORM public.outbox_emit('t', 'inner', '0');
	    END IF;
	    RETURN 1 / (entity <> 'failing')::int;
	END $$;
	CREATE INDEX ON outbox.event (obstacle(entity))
	SQL

scenario $node, 'an emit that fails halfway' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	my $writer = $node->begin;
	for ([ failing => '22012' ], [ nested => '0A000' ])
	{
		my ($entity, $state) = @$_;
		$writer->sql('SAVEPOINT attempt');
		is($writer->sqlstate("SELECT outbox_emit('t', '$entity', '0')"), $state, "$entity fails");
		$node->emit('b', $entity);
		$node->drain;
		$writer->sql('ROLLBACK TO attempt');
	}
	is_deeply($hook->data, [qw(failing nested)], 'and holds nothing back');
};

for my $ending (qw(pg_cancel_backend pg_terminate_backend))
{
	scenario $node, "an emit that is stuck until $ending" => sub ($hook) {
		$node->subscribe('s', $hook->url);
		my $lock = $node->begin;
		$lock->sql('SELECT pg_advisory_xact_lock(1)');
		my $writer = $node->session->launch(q(SELECT outbox_emit('t', 'stuck', '0')));
		my $pid = $writer->pid;
		wait_until('the emit to wait',
			sub { $node->sql("SELECT 1 FROM pg_locks WHERE pid = $pid AND NOT granted") });

		$node->emit('b', 1);
		$node->becomes(
			'SELECT state, last_error FROM outbox.status',
			qr/^no_relay.*outbox_emit in process $pid\b/,
			'the status names its process');
		like($node->log_text, qr/waiting for an emit in process $pid\b/, 'and so does the log');
		is(scalar $hook->requests, 0, 'the later event waits');

		$node->sql("SELECT $ending($pid)");
		$hook->wait_for(1);
		$node->becomes('SELECT state FROM outbox.status', 'active', 'until the emit ends');
	};
}

done_testing;
