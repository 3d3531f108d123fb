# Whatever statements, triggers and savepoints do, a capture's events add up to the table.
# SEEDS=71 runs one seed, and SEEDS=1-1000 more than usual.
use Outbox::Test;

use Outbox::Mirror qw(mirror_faults);

my ($first, $last) = split /-/, $ENV{SEEDS} // '1-30';
my @seeds = $first .. $last // $first;

my $node = Outbox::Cluster->new(
	settings => {
		'outbox.enabled' => 'off',
		client_min_messages => 'error',
		log_min_error_statement => 'fatal',
		deadlock_timeout => '5ms',
		'test.depth' => 0
	});
my $hook = Outbox::Receiver->new;
$node->sql(
	do { local (@ARGV, $/) = 'test/t/331_capture_random.sql'; readline }
);
$node->subscribe('s', $hook->url);

sub enter ($db, $schema, $seed)
{
	$db->sql("SET search_path = $schema, public; SELECT setseed(1.0 / $seed)");
	return $db;
}

# A deferred constraint may refuse the commit, and two writers may deadlock.
sub await ($db)
{
	my $state = $db->outcome;
	die $db->message unless $state =~ /^(00000|23|40)/;
	return;
}

# Returns the faults.  Options: writers, how many at once, and prepare, SQL to run before they begin.
sub run_seed ($seed, $schema, %how)
{
	$node->sql("TRUNCATE outbox.event; CREATE SCHEMA $schema");
	my $db = enter($node->db, $schema, $seed);
	my $tenant = $db->sql('SELECT set_up()') eq 't' ? 'shop' : undef;
	$db->sql($how{prepare}) if $how{prepare};

	my @writers = map { enter($node->session, $schema, $seed + $_ / 10) } 1 .. $how{writers} // 1;
	$_->sql('CREATE TEMPORARY SEQUENCE nested') for @writers;
	my $backfill = "CALL outbox_backfill('item', 's')";
	for my $round (1 .. 15)
	{
		$_->launch("SELECT setval('nested', 1); SELECT act() FROM generate_series(1, 6)")
		  for @writers;
		$db->sql($backfill) if @writers > 1;
		await($_) for @writers;
		$db->sql($backfill) if $round == 1 + $seed % 15;
	}

	# A row is withheld for another writer's rival until the commit, and DDL can meet it before then.
	my $withheld = @writers > 1
	  && $db->sql("SELECT 1 FROM pg_index WHERE indrelid = 'item'::regclass AND NOT indimmediate");
	my @faults = (
		mirror_faults(
			$db, "$schema.item",
			hidden => 'hidden',
			tenant => $tenant,
			withheld => $withheld),
		mirror_faults($db, "$schema.part"));
	return map { "seed $seed: $_" } @faults;
}

my %seen;
my @faults;
for my $seed (@seeds)
{
	push @faults, run_seed($seed, "alone_$seed");
	$seen{ $_->[0] } += $_->[1]
	  for @{ $node->rows("SELECT split_part(topic, '.', 3), count(*) FROM outbox.event GROUP BY 1")
	  };
}
is_deeply(\@faults, [], 'each event follows from the one before, and the mirror is the table');
note explain \%seen;
is( join(' ', sort keys %seen),
	'deleted inserted read truncated updated',
	'with events of every kind') if @seeds >= 10;

@faults = map { run_seed($_, "together_$_", writers => 3) } grep { $_ % 3 == 0 } @seeds;
is_deeply(\@faults, [], 'so too with three writers and a backfill at once');

# Without their conditions, the triggers emit at the end of each statement.
my $late = <<~'SQL';
	ALTER EVENT TRIGGER outbox_capture_after_ddl DISABLE;
	DROP TRIGGER _outbox_update ON item;
	DROP TRIGGER _outbox_delete ON item;
	DO $$ BEGIN EXECUTE (
	    SELECT regexp_replace(pg_get_triggerdef(oid), 'CREATE (.*) INSERT (.*) WHEN .* EXECUTE',
	                          'CREATE OR REPLACE \1 INSERT OR UPDATE OR DELETE \2 EXECUTE')
	    FROM pg_trigger WHERE tgrelid = 'item'::regclass AND tgname = '_outbox_capture'); END $$;
	ALTER EVENT TRIGGER outbox_capture_after_ddl ENABLE ALWAYS;
	SQL
my @caught = grep { run_seed($_, "late_$_", prepare => $late) } 1 .. 6;
cmp_ok(@caught, '>=', 1, 'and the test fails if events wait for the end of their statement');
note "seeds that notice: @caught";

done_testing;
