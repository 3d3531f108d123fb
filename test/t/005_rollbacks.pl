# What does not commit is never sent, and does not hold back what follows it.
use Outbox::Test;

my $node = Outbox::Cluster->new;

# Emits to another entity and waits for it to arrive.  The relay has then seen all earlier events.
sub let_the_relay_look ($hook)
{
	my $count = $hook->events;
	$node->emit('marker', 'marker');
	$hook->wait_for($count + 1);
	return;
}

sub sent ($hook)
{
	return [ grep { $_ ne 'marker' } map { $_->data } $hook->requests ];
}

my %endings = (
	'ROLLBACK' => sub ($writer) { $writer->sql('ROLLBACK') },
	'a rolled-back savepoint' => sub ($writer) { $writer->sql('ROLLBACK TO p; COMMIT') },
	'an error' => sub ($writer) { $writer->sqlstate('SELECT 1 / 0'); $writer->sql('COMMIT') },
	'a lost connection' => sub ($writer) { $writer->disconnect },
	'a terminated backend' =>
	  sub ($writer) { $node->sql('SELECT pg_terminate_backend($1)', $writer->pid) },
	'ROLLBACK PREPARED' => sub ($writer) {
		$writer->sql("PREPARE TRANSACTION 'ghost'");
		$node->sql("ROLLBACK PREPARED 'ghost'");
	},
	'a crash' => sub ($) { $node->restart('immediate') });

for my $ending (sort keys %endings)
{
	scenario $node, $ending => sub ($hook) {
		$node->subscribe('s', $hook->url);
		my $writer = $node->begin;
		$writer->sql('SAVEPOINT p');
		$writer->emit($_, 'ghost') for 'a', 'b', undef;
		$node->emit('a', 'real');
		let_the_relay_look($hook);

		$endings{$ending}->($writer);
		$node->drain;
		is_deeply(sent($hook), ['real'], 'sends nothing, and frees the entity');
	};
}

scenario $node, 'savepoints within savepoints' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	my $writer = $node->begin;
	for my $step (
		'1',
		'SAVEPOINT p',
		'2',
		'SAVEPOINT q',
		'ghost',
		'ROLLBACK TO q',
		'3',
		'RELEASE p',
		'SAVEPOINT r',
		'SAVEPOINT s',
		'ghost',
		'RELEASE s',
		'ROLLBACK TO r',
		'4')
	{
		$step =~ / / ? $writer->sql($step) : $writer->emit('a', $step);
		let_the_relay_look($hook);
	}
	is_deeply(sent($hook), [], 'a released savepoint is not a commit');

	$writer->sql('COMMIT');
	$node->drain;
	is_deeply(sent($hook), [ 1 .. 4 ], 'what was not rolled back is sent');
};

scenario $node, 'more subtransactions than a backend can list' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	my $writer = $node->begin;
	$writer->sql(<<~'SQL');
		DO $$ BEGIN
			FOR i IN 1..300 LOOP
				BEGIN
					PERFORM outbox_emit('test', 'a', to_jsonb(i));
					PERFORM 1 / (i % 3);
				EXCEPTION WHEN division_by_zero THEN NULL;
				END;
			END LOOP;
		END $$
		SQL
	let_the_relay_look($hook);
	is_deeply(sent($hook), [], 'nothing is sent before the commit');

	$writer->sql('COMMIT');
	$node->drain;
	is_deeply(sent($hook), [ grep { $_ % 3 } 1 .. 300 ], 'then all but the failed blocks');
};

scenario $node, 'a rolled-back event that vacuum removes' => sub ($hook) {
	$node->subscribe('s', $hook->url);
	my $writer = $node->begin;
	$writer->sql(
		q{SELECT outbox_emit('test', 'a', jsonb_agg(md5(i::text))) FROM generate_series(1, 5000) i}
	);
	let_the_relay_look($hook);
	$writer->sql('ROLLBACK');
	$node->sql('VACUUM outbox.event');

	$node->emit('a', 'real');
	$node->drain;
	is_deeply(sent($hook), ['real'], 'is not mistaken for the row that takes its place');
};

done_testing;
