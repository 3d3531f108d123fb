# What a receiver holds after it has applied a capture's events in the order of their numbers.
package Outbox::Mirror;

use strict;
use warnings;
use experimental 'signatures';

use Exporter qw(import);

our @EXPORT_OK = qw(mirror_faults);

# Returns a line for each event whose old row is not the one before it, and one if the result differs
# from the table.  An entity's first event may have any old row, since the table may have had rows.
#
# The table's name is its topic.  Options: hidden, an excluded column, and tenant, the tenant's.
# With the option withheld, an event may also be for a row that the mirror lacks, or repeat one.
sub mirror_faults ($db, $table, %options)
{
	my $events = $db->rows(<<~'SQL', $table);
		SELECT sequence, substr(topic, length($1) + 2), entity, coalesce(tenant, ''),
		       payload -> 'old', payload -> 'new'
		FROM outbox.event WHERE starts_with(topic, $1 || '.') ORDER BY sequence
		SQL
	my (%rows, %is_known, @faults);
	for (@$events)
	{
		my ($sequence, $verb, $entity, $tenant, $old, $new) = @$_;
		my $mirror = $rows{$tenant} //= {};
		if ($verb eq 'truncated')
		{
			%$mirror = ();
			$is_known{$tenant} = 1;
			next;
		}
		my $held = $mirror->{$entity} // ($is_known{$tenant} ? 'null' : undef);
		my $expected = $verb eq 'read' ? $new : $old;
		push @faults, "event $sequence, $verb, of $entity expects $expected and finds $held"
		  if defined $held
		  && $held ne $expected
		  && !($options{withheld} && ($held eq 'null' || $held eq $new));
		$mirror->{$entity} = $new;
	}

	my @got;
	for my $tenant (keys %rows)
	{
		push @got, map { "$tenant|$_" } grep { $_ ne 'null' } values %{ $rows{$tenant} };
	}
	my $query = sprintf 'SELECT %s, to_jsonb(t) - $1 FROM %s t', $options{tenant} // 'NULL', $table;
	my %surplus;
	$surplus{$_}++ for @got;
	$surplus{$_}-- for split /\n/, $db->sql($query, $options{hidden} // '');
	push @faults, map { ($surplus{$_} > 0 ? 'only the mirror' : 'only the table') . " has $_" }
	  grep { $surplus{$_} } sort keys %surplus;
	return @faults;
}

1;
