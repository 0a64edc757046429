// With no launcher, a group is this process alone.

#include <spool/distributed.hpp>
#include <spool/spool.hpp>

int main() {
  spool::distributed::Group group;
  return group.all_reduce(spool::full({}, 7)).item<int>() == 7 && group.size() == 1 ? 0 : 1;
}
