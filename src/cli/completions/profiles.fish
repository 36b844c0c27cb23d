
function __fish_gpurun_profiles
    command gpurun profile list --names $argv 2>/dev/null
end

# clap's own test for "no subcommand yet" fails on a line that ends in -p, for want of that option's value.
function __fish_gpurun_takes_profile
    set -l words (commandline -opc)
    not contains -- -- $words
    and test "$words[2]" != verify
end

complete -c gpurun -n __fish_gpurun_takes_profile -s p -l profile -r -a "(__fish_gpurun_profiles)"
complete -c gpurun -n "__fish_gpurun_using_subcommand verify" -s p -l profile -r -a "(__fish_gpurun_profiles --no-project)"
complete -c gpurun -n "__fish_gpurun_using_subcommand profile; and __fish_seen_subcommand_from show" -a "(__fish_gpurun_profiles)"
