# The chart of deliveries a second: a group of bars for each case, a bar for each system.
package Bench::Chart;

use strict;
use warnings;
use experimental 'signatures';

use Bench::Report qw(number);
use List::Util qw(max);

# The batch case is left out: its bar would dwarf the others.
my @CHARTED = qw(https hosts cold drain hot fanout slow flaky sustained);
my %LABEL = (node => 'Node relay');
my ($WIDTH, $LEFT, $LONGEST, $ROW) = (720, 280, 370, 17);

sub _text ($x, $y, $text, $attributes = '')
{
	return qq(<text x="$x" y="$y"$attributes>$text</text>\n);
}

# Takes { name => { about, summary } }.  Returns the SVG, or nothing if no charted case was run.
sub svg ($results)
{
	my %rates = map { $_ => $results->{$_}{summary}{values}{'events/s'} }
	  grep { $results->{$_} } @CHARTED;
	my $top = max(map { values %$_ } values %rates) or return;

	my $bold = ' font-weight="bold"';
	my $body = _text(16, 26, 'Deliveries a second', qq($bold font-size="15"));
	my $y = 44;
	for my $name (grep { $rates{$_} } @CHARTED)
	{
		$body .= _text(16, $y + 11, $name, $bold);
		$body .= _text(16, $y + 11 + $ROW, $results->{$name}{about}, ' fill="#59636e"');
		for my $system (@{ $results->{$name}{summary}{systems} })
		{
			my $rate = $rates{$name}{$system};
			my $length = 1 + int($LONGEST * $rate / $top);
			my $color = $system eq 'outbox' ? '#2f6fb3' : '#b4bcc6';
			$body .= _text($LEFT - 6, $y + 11, $LABEL{$system} // $system, ' text-anchor="end"');
			$body .= qq(<rect x="$LEFT" y="$y" width="$length" height="14" fill="$color"/>\n);
			$body .= _text($LEFT + $length + 6, $y + 11, number($rate));
			$y += $ROW;
		}
		$y += keys %{ $rates{$name} } > 1 ? 14 : 14 + $ROW;
	}
	return <<~"SVG";
		<svg xmlns="http://www.w3.org/2000/svg" width="$WIDTH" height="$y" viewBox="0 0 $WIDTH $y"
		     font-family="sans-serif" font-size="12" fill="#1f2328" role="img">
		<title>Deliveries a second, by case and system</title>
		<rect width="$WIDTH" height="$y" fill="#fff"/>
		$body</svg>
		SVG
}

1;
