# Expands the "\ir FILE" lines of an update script. FILE is relative to the variable "folder".
$1 != "\\ir" { print; next }
{
	while ((found = (getline line < (folder $2))) > 0) {
		if (line ~ /^CREATE (FUNCTION|PROCEDURE|TRIGGER|VIEW) /)
			sub(/^CREATE/, "CREATE OR REPLACE", line)
		print line
	}
	if (found < 0)
		exit 1
}
