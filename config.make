# Read by nginx's configure: adds the rules that turn the Redis scripts and the
# dashboard into byte lists for #include.

mkdir -p "$ngx_a2a_inc_dir"

for ngx_a2a_file in $ngx_a2a_embedded; do
    cat << END >> "$NGX_MAKEFILE"

$ngx_a2a_inc_dir/${ngx_a2a_file##*/}.inc:	$ngx_a2a_file
	sh $ngx_addon_dir/tools/embed.sh $ngx_a2a_file \$@

END
done
